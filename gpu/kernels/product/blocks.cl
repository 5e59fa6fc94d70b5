{#
Opens a brace for each block of a tensor [*sizes, along, channels]. Defines i0, i1 and so on for `sizes`,
`block`, which is below `count`, and `channel`, where a vector starts.
#}
{% macro for_each_block(sizes, count, channels) %}
{% set inner = [count, channels // width] %}
{% if target.is_cpu %}
const int line = get_group_id(0);
#pragma unroll 1
for (int own = 0; own < {{ prod(inner) }}; own++) {
{% else %}
const int line = (uint)get_global_id(0) / {{ prod(inner) }}, own = (uint)get_global_id(0) % {{ prod(inner) }};
if (line < {{ prod(sizes) }}) {
{% endif %}
{% for place in coordinates("line", sizes) %}
    const int i{{ loop.index0 }} = {{ place }};
{% endfor %}
    const int block = {{ coordinates("own", inner)[0] }}, channel = {{ coordinates("own", inner)[1] }} * {{ width }};
{% endmacro %}
