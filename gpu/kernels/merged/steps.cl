{#
A function for each kind of step, whose body sees its ticket as its work-group. A body that has something to do
before it needs its inputs says where with AWAIT_INPUTS, and the others are called once their inputs are ready.
Inputs are not `restrict`, which would let the compiler read them before that place.
#}
INLINE void KERNEL_await(global uint *done, const uint needed) {
    if (!needed) return;
    if (get_local_id(0) == 0) {
{% if target.has_ptx %}
        uint seen;
        do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(done) : "memory");
        while (seen < needed);
{% else %}
        while (atomic_or(done, 0) < needed) {}
{% endif %}
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
}

#undef AWAIT_INPUTS
#define AWAIT_INPUTS KERNEL_await(tickets_done, tickets_needed)
#define get_group_id(axis) own_group
#define get_local_id(axis) own_item
#define get_global_id(axis) (own_group * {{ target.largest_group }} + own_item)
{% for kind in kinds %}

INLINE void KERNEL_step{{ loop.index0 }}(
{% for operand in kind.code.read + kind.code.written %}
    global {{ "const " if operand in kind.code.read }}{{ operand.stored_type }} *{{ "restrict " if operand in kind.code.written }}{{ operand.name }},
{% endfor %}
    local uchar *scratch, const uint own_group, const uint own_item, global uint *tickets_done, const uint tickets_needed
) {
{{ kind.code.body }}
}
{% endfor %}
#undef get_group_id
#undef get_local_id
#undef get_global_id
#undef AWAIT_INPUTS
#define AWAIT_INPUTS
