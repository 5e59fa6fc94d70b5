{# Each member of a team takes one stretch of the line, and starts from the totals of those before it. #}
{% extends "each_line.cl" %}
{% block declarations %}
{% if team > 1 %}
local {{ x.type() }} totals[{{ team }}];
{% endif %}
{% endblock %}
{% block line %}
{% set index, length = {kept: "line", (along,): "at"}, x.shape[along] %}
{% set identity, combine = (0, "+=") if reduction == "sum" else (1, "*=") %}
{% set stretch = ceil_div(length, team) %}
const int start = member * {{ stretch }}, stop = min(start + {{ stretch }}, {{ length }});
{{ x.type() }} total = {{ identity }};
{% if team > 1 %}
for (int at = start; at < stop; at++) total {{ combine }} {{ x.load(index) }};
totals[member] = total;
barrier(CLK_LOCAL_MEM_FENCE);
total = {{ identity }};
for (int other = 0; other < member; other++) total {{ combine }} totals[other];
{% endif %}
for (int at = start; at < stop; at++) {
    total {{ combine }} {{ x.load(index) }};
    {{ y.store("total", index) }}
}
{% endblock %}
