{# PoCL compiles three copies of a kernel, but only one of a function that the kernel calls. #}
{% set outlined = code.group_size == 1 and not code.local_bytes and "local " not in code.body and "barrier(" not in code.body %}
{{ code.functions }}
{% if outlined %}
#define get_group_id(axis) own_group
#define get_global_id(axis) own_group
#define get_local_id(axis) 0
OUTLINED void KERNEL_body(
{% for operand in code.read + code.written %}
    global {{ "const " if operand in code.read }}{{ operand.stored_type }} *restrict {{ operand.name }},
{% endfor %}
    const uint own_group) {
{{ code.body }}
}
#undef get_group_id
#undef get_global_id
#undef get_local_id
{% endif %}
{# NVIDIA's assembler spills to fit more groups of a known size on a unit, unless local memory limits them. #}
{{ "REQUIRED_GROUP" if code.local_bytes >= 128 * code.group_size else "USUAL_GROUP" }}({{ code.group_size }})
kernel void KERNEL(
{% for operand in code.read + code.written %}
    global {{ "const " if operand in code.read }}{{ operand.stored_type }} *restrict {{ operand.name }}_buffer,
    const long {{ operand.name }}_start{{ "," if not loop.last }}
{% endfor %}
) {
{% for operand in code.read + code.written %}
global {{ "const " if operand in code.read }}{{ operand.stored_type }} *const {{ operand.name }} =
    {{ operand.name }}_buffer + {{ operand.name }}_start;
{% endfor %}
{% if code.local_bytes %}
{# wgmma's swizzle repeats every 1024 bytes of the address. #}
local uint4 local_memory[{{ (code.local_bytes + 15) // 16 }}]
    __attribute__((aligned({{ 1024 if HOPPER_ONLY in code.body ~ code.functions else 128 }})));
local uchar *const scratch = (local uchar *)local_memory;
{% endif %}
{% if outlined %}
KERNEL_body({% for operand in code.read + code.written %}{{ operand.name }}, {% endfor %}get_group_id(0));
{% elif code.reverses %}
const uint own_group = IN_ORDER(get_group_id(0), get_num_groups(0));
#define get_group_id(axis) own_group
#define get_global_id(axis) (own_group * {{ code.group_size }} + get_local_id(0))
{{ code.body }}
#undef get_group_id
#undef get_global_id
{% else %}
{{ code.body }}
{% endif %}
}
