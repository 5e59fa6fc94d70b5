{# A function for each kind of step. It does one work-group, whose one work-item needs no barrier or local memory. #}
#define get_group_id(axis) own_group
#define get_global_id(axis) own_group
#define get_local_id(axis) 0
#define local private
#pragma push_macro("barrier")
#undef barrier
#define barrier(fences)
{% for code in kinds %}

OUTLINED void KERNEL_step{{ loop.index }}(
{% for operand in code.read + code.written %}
    global {{ "const " if operand in code.read }}{{ operand.stored_type }} *restrict {{ operand.name }},
{% endfor %}
    const uint own_group) {
{{ code.body }}
}
{% endfor %}
#undef get_group_id
#undef get_global_id
#undef get_local_id
#undef local
#pragma pop_macro("barrier")

OUTLINED void KERNEL_step(global const long *row, global uchar *const *homes, const uint group) {
    switch (row[0]) {
{% for code in kinds %}
    case {{ loop.index }}:
        KERNEL_step{{ loop.index }}(
{% for operand in code.read + code.written %}
            (global {{ operand.stored_type }} *)(homes[row[{{ 2 * loop.index }}]] + row[{{ 2 * loop.index + 1 }}]),
{% endfor %}
            group);
        break;
{% endfor %}
    }
}
