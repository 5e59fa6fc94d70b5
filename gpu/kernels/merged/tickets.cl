{# Draws tickets until there are none left. See compiler/merging.py for the scheme and the tables. #}
{% set steps, columns = shape %}
{% set group_size = target.largest_group %}
{% set drawer = group_size - 1 %}
local long *const arguments = (local long *)(scratch + {{ step_bytes }});
local int *const tickets = (local int *)(arguments + {{ steps * columns }});
local int *const drawn_ticket = tickets + {{ 3 * steps }};
global uint *const drawn = counters, *const done = counters + {{ apart }}, *const gone = counters + {{ 2 * apart }};
if (get_local_id(0) == {{ drawer }}) *drawn_ticket = atomic_inc(drawn);
for (int i = get_local_id(0); i < {{ steps * columns }}; i += {{ group_size }}) arguments[i] = all_arguments[i];
for (int i = get_local_id(0); i < {{ 3 * steps }}; i += {{ group_size }}) {
    tickets[i] = all_tickets[(FRAME_COUNT - 1) * {{ 3 * steps }} + i];
}
int step = 0, awaited = 0;
while (true) {
    barrier(CLK_LOCAL_MEM_FENCE);
    const int ticket = *drawn_ticket;
    if (ticket >= tickets[{{ 3 * steps - 2 }}]) break;
    while (ticket >= tickets[3 * step + 1]) step++;
    const uint group = ticket - tickets[3 * step], groups = tickets[3 * step + 1] - tickets[3 * step];
    const uint needed = tickets[3 * step + 2] == awaited ? 0 : tickets[3 * step + 2];
    awaited = tickets[3 * step + 2];
    local const long *const own = arguments + step * {{ columns }};
    uint item = get_local_id(0);
{% if target.has_ptx %}
    // Or else every step's addresses would be worked out before the loop, and kept in registers.
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(item));
{% endif %}
    switch ((int)own[0]) {
{% for kind in kinds %}
    case {{ loop.index0 }}:
{% for buffer, nbytes in zip(kind.buffers, kind.prefetched) %}
{% if nbytes and target.has_ptx %}
        #pragma unroll 1
        for (uint at = (group * {{ group_size }} + item) * 64; at < {{ nbytes }}; at += groups * {{ group_size * 64 }}) {
            asm volatile("prefetch.global.L2 [%0];" :: "l"({{ buffer }} + own[{{ loop.index }}] + at));
        }
{% endif %}
{% endfor %}
{% if "AWAIT_INPUTS" not in kind.code.body %}
        KERNEL_await(done, needed);
{% endif %}
        KERNEL_step{{ loop.index0 }}(
{% for buffer, operand in zip(kind.buffers, kind.code.read + kind.code.written) %}
            (global {{ operand.stored_type }} *)({{ buffer }} + own[{{ loop.index }}]),
{% endfor %}
            scratch, group, item, done, needed);
        break;
{% endfor %}
    }
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == {{ drawer }}) *drawn_ticket = atomic_inc(drawn);
{% if target.has_ptx %}
    if (get_local_id(0) == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(done) : "memory");
{% else %}
    if (get_local_id(0) == 0) atomic_inc(done);
{% endif %}
}
// The last group to go leaves the counters ready for the next launch.
if (get_local_id(0) == 0) {
    {{ 'asm volatile("fence.acq_rel.gpu;" ::: "memory");' if target.has_ptx }}
    if (atomic_inc(gone) == get_num_groups(0) - 1) *drawn = *done = *gone = 0;
}
