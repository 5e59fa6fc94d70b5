{% extends "each_element.cl" %}
{% block element %}
{% set count = width if axis in padded else 1 %}
{% set from = numbered("from", index | length) %}
{% for part in range(count) %}
{{ x.type(width // count) }} part{{ part }} = {{ fill }};
{
    bool is_inside = true;
{% for place in from %}
{% set each, size = loop.index0, x.shape[loop.index0] %}
{% set period = max(1, {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}.get(mode, 0)) %}
    int {{ place }} = i{{ each }} + {{ part * (each == axis) - before[each] }};
{% if each not in padded %}
{% elif mode == "constant" %}
    is_inside &= (uint){{ place }} < {{ size }};
{% elif mode == "edge" %}
    {{ place }} = MINIMUM(MAXIMUM({{ place }}, 0), {{ size - 1 }});
{% else %}
    {{ place }} = ({{ place }} % {{ period }} + {{ period }}) % {{ period }};
    if ({{ place }} >= {{ size }}) {{ place }} = {{ period - (mode == "symmetric") }} - {{ place }};
{% endif %}
{% endfor %}
    if (is_inside) part{{ part }} = {{ x.load(from, width // count, axis) }};
}
{% endfor %}
const {{ x.type(width) }} value = ({{ x.type(width) }})({{ numbered("part", count) | join(", ") }});
{% endblock %}
