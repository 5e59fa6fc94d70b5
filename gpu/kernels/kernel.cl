{# PoCL compiles three copies of a kernel, but only one of a function that the kernel calls. #}
{% set outlined = group_size == 1 and "local " not in body and "barrier(" not in body %}
{% if outlined %}
#define get_group_id(axis) own_group
#define get_global_id(axis) own_group
#define get_local_id(axis) 0
static __attribute__((noinline)) void KERNEL_body(
{% for operand in read + written %}
    global {{ "const " if operand in read }}{{ operand.stored_type }} *restrict {{ operand.name }},
{% endfor %}
    const uint own_group) {
{{ body }}
}
#undef get_group_id
#undef get_global_id
#undef get_local_id
{% endif %}
__attribute__((reqd_work_group_size({{ group_size }}, 1, 1)))
kernel void KERNEL(
{% for operand in read + written %}
    global {{ "const " if operand in read }}{{ operand.stored_type }} *restrict {{ operand.name }}_buffer,
    const long {{ operand.name }}_start{{ "," if not loop.last }}
{% endfor %}
) {
{% for operand in read + written %}
global {{ "const " if operand in read }}{{ operand.stored_type }} *const {{ operand.name }} =
    {{ operand.name }}_buffer + {{ operand.name }}_start;
{% endfor %}
{% if outlined %}
KERNEL_body({% for operand in read + written %}{{ operand.name }}, {% endfor %}get_group_id(0));
{% else %}
{{ body }}
{% endif %}
}
