{% extends "each_element.cl" %}
{% block element %}
{% for size in x.shape %}
int from{{ loop.index0 }} = i{{ loop.index0 }} - {{ before[loop.index0] }};
{% endfor %}
bool is_inside = true;
{% for each in padded %}
{% set place, size = "from%d" % each, x.shape[each] %}
{% set period = max(1, {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}.get(mode, 0)) %}
{% if mode == "constant" %}
is_inside &= (uint){{ place }} < {{ size }};
{% elif mode == "edge" %}
{{ place }} = clamp({{ place }}, 0, {{ size - 1 }});
{% else %}
{{ place }} = ({{ place }} % {{ period }} + {{ period }}) % {{ period }};
if ({{ place }} >= {{ size }}) {{ place }} = {{ period - (mode == "symmetric") }} - {{ place }};
{% endif %}
{% endfor %}
{{ x.type(width) }} value = {{ fill }};
if (is_inside) value = {{ x.load(numbered("from", x.shape | length), width, axis) }};
{% endblock %}
