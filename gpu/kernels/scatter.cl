{# One work-item applies a line's updates in order, so that those with equal indices do not race. #}
{% extends "each_line.cl" %}
{% from "indexing.cl" import checked_place %}
{% block line %}
{% set source, destination = {kept: "line", (along,): "at"}, {kept: "line", (along,): "place"} %}
for (int at = 0; at < {{ indices.shape[along] }}; at++) {
    {{ checked_place(indices, source, y.shape[along]) }}
    if (!is_inside) continue;
    {{ y.type() }} value = {{ updates.load(source) }};
{% if reduction != "none" %}
    const {{ y.type() }} old = {{ y.load(destination) }};
    value = {{ {"add": "old + value", "mul": "old * value", "max": "MAXIMUM(old, value)", "min": "MINIMUM(old, value)"}[reduction] }};
{% endif %}
    {{ y.store("value", destination) }}
}
{% endblock %}
