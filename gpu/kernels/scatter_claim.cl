{# Each update offers its number to the place that it aims at, and the highest stays. #}
{% extends "each_line.cl" %}
{% from "indexing.cl" import checked_place %}
{% block line %}
{{ checked_place(indices, {kept: "line", (along,): "member"}, winners.shape[along]) }}
if (is_inside) atomic_max(winners + ({{ winners.at({kept: "line", (along,): "place"}) }}), member);
{% endblock %}
