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
{{ body }}
}
