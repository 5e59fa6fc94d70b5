{# Macros of the kernels that index by data. #}

{#
Defines `is_inside` and, where that holds, the `place` from 0 that an index stands for. An int is not widened:
Mesa 22 would find it never less than a constant.
#}
{% macro checked_place(indices, index, size) %}
const {{ "int" if indices.type() == "int" else "long" }} given = {{ indices.load(index) }};
const bool is_inside = given >= -{{ size }} && given < {{ size }};
const int place = (int)(given < 0 ? given + {{ size }} : given);
{% endmacro %}

{# An integer that is larger for a better value. Comparing floats would flush denormals and lose NaN. #}
{% macro sort_key(x, value, largest) -%}
{% if x.type() == "float" %}
{{ "~" if not largest }}({{ value }} != {{ value }} ? INT_MAX
    : as_int({{ value }}) < 0 ? -(as_int({{ value }}) & INT_MAX) : as_int({{ value }}))
{%- else %}
{{ "~" if not largest }}{{ value }}
{%- endif %}
{%- endmacro %}
