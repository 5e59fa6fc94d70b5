{#
A kernel extends this with a block `element` that defines `value`, of type `result.type(width)`: the
`width` elements along `axis` that start at `index`, which is the variables i0, i1 and so on.
#}
{% set length = result.shape[axis] %}
{% set lines = prod(picked(result.shape, outer)) %}
{% if target.is_cpu %}
const int first_line = get_group_id(0) * {{ lines_per_item }};
for (int line = first_line; line < MINIMUM(first_line + {{ lines_per_item }}, {{ lines }}); line++) {
{% else %}
const uint item = get_global_id(0);
const int line = item / {{ length // width * weave }} * {{ weave }} + item % {{ weave }};
if (line < {{ lines }}) {
{% endif %}
{% for each, place in zip(outer, coordinates("line", picked(result.shape, outer))) %}
    const int i{{ each }} = {{ place }};
{% endfor %}
{% if target.is_cpu %}
{% for each in inner[:-1] %}
    #pragma clang loop vectorize(disable)  // gathers and scatters would be slower
    for (int i{{ each }} = 0; i{{ each }} < {{ result.shape[each] }}; i{{ each }}++)
{% endfor %}
{% if inner[:-1] and length // width <= 4 %}
    #pragma unroll
{% endif %}
    for (int i{{ axis }} = 0; i{{ axis }} < {{ length }}; i{{ axis }} += {{ width }}) {
{% else %}
    {
        const int i{{ axis }} = item / {{ weave }} % {{ length // width }} * {{ width }};
{% endif %}
{% block element %}
        const {{ result.type(width) }} value = 0;
{% endblock %}
        {{ result.store("value", index, width, axis) }}
    }
}
