{% extends "each_element.cl" %}
{% block element %}
{% set spatial = numbered("at", window.rank) %}
{{ x.type(width) }} value = {{ identity }};
{% for at in spatial %}
{% set each = loop.index0 %}
{% if prod(window.size[each:]) <= (25 if target.has_ptx else 9) %}
#pragma unroll
{% endif %}
for (int tap{{ each }} = 0; tap{{ each }} < {{ window.size[each] }}; tap{{ each }}++)
{% endfor %}
{
    bool is_inside = true;
{% for at in spatial %}
{% set each = loop.index0 %}
    int {{ at }} = i{{ each + 3 }} * {{ window.strides[each] }} - {{ window.before[each] }}
        + tap{{ each }} * {{ window.dilations[each] }};
    is_inside &= (uint){{ at }} < {{ x.shape[each + 3] }};
{% endfor %}
    {{ x.type(width) }} seen = {{ identity }};
    if (is_inside) seen = {{ x.load(index[:3] + spatial, width, axis) }};
    value = {{ "MAXIMUM(value, seen)" if reduction == "max" else "value + seen" }};
}
{% endblock %}
