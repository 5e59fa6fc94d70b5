{#
What every family shares. A row keeps its `highest` score so far, and the `total` of its weights, which are
exp(score - highest). `highest` starts finite, so that a block of hidden keys adds zeros and not NaN.
#}

{% macro find_tile() %}
{% set head, row, column = coordinates("get_group_id(0)",
    [heads.count, ceil_div(heads.rows, rows), ceil_div(heads.columns, columns)]) %}
const int head = {{ head }}, first_row = {{ row }} * {{ rows }}, first_column = {{ column }} * {{ columns }};
{% endmacro %}

{# Rows, keys and columns past the end repeat the last. #}
{% macro within(place, size) %}MINIMUM((int)({{ place }}), {{ size - 1 }}){% endmacro %}

{# The sum of the biases, for `width` places along `axis`, which is -2 for rows and -1 for keys. #}
{% macro biases(row, key, width, axis) -%}
(float{{ width }})(0.0f)
{% for number in range(heads.biases | length) %}
{% set bias = operands["bias%d" % number] %}
{% set down, across = bias.shape[-2:] %}
{% if bias.shape[axis] % width == 0 %}
    + {{ bias.load(heads.index(within(row, down - (width - 1) * (axis == -2)),
        within(key, across - (width - 1) * (axis == -1))), width, axis) }}
{% else %}
    + (float{{ width }})({% for i in range(width) %}{{ bias.load(heads.index(
        within("%s + %d" % (row, i * (axis == -2)), down), within("%s + %d" % (key, i * (axis == -1)), across)))
        }}{{ ", " if not loop.last }}{% endfor %})
{% endif %}
{% endfor %}
{%- endmacro %}

{% macro averaged(sum, total, type) -%}
{% if heads.op.zero_if_blind %}
({{ total }} > 0.0f ? {{ sum }} * (1.0f / {{ total }}) : ({{ type }})(0.0f))
{%- else %}
({{ sum }} * (1.0f / {{ total }}))
{%- endif %}
{%- endmacro %}
