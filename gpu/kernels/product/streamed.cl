{#
Large products on Hopper. A work-group stays on its unit and takes tile after tile. Its first four warps only
fill a ring of slabs, and run ahead into the next tile. The other eight are two teams that multiply: either each
takes half the rows of every tile, or they take turns, so that one stores a tile while the other multiplies.
A side of the ring has a barrier that says it is full, and one that says it is free.
#}
{% import "product/gather.cl" as gather with context %}
{% import "product/fragments.cl" as fragments with context %}
{% import "ptx.cl" as ptx with context %}
{% set slabs, steps = ceil_div(gemm.inner, 64), min(4, ceil_div(gemm.inner, 16)) %}
{% set slab_bytes, x_loads = tile.slab_bytes, tile.rows // 16 %}
{% set bands = tile.rows // (64 if tile.in_turns else 128) %}

{% macro await(barrier, phase) %}
{{ ptx.hopper("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; } //",
    '"r"(%s), "r"(%s)' % (barrier, phase)) }}
{% endmacro %}
{% macro arrive(barrier) %}
if (lane == 0) {{ ptx.hopper("mbarrier.arrive.shared::cta.b64 _, [%0]", '"r"(%s)' % barrier) }}
{% endmacro %}
{% macro advance() %}
if (++side == {{ ring }}) side = 0, phase ^= 1;
{% endmacro %}

const uint base = (uint)(size_t)scratch;
const uint full = base + {{ ring * slab_bytes }}, free = full + {{ 8 * ring }}, turns = free + {{ 8 * ring }};
const uint item = get_local_id(0), lane = item % 32;
const int tiles = (FRAME_COUNT * {{ gemm.rows // target.batch }} + {{ tile.rows - 1 }}) / {{ tile.rows }}
    * {{ ceil_div(gemm.features, tile.columns) }};
uint warp;  // through a shuffle, the compiler learns that the lanes agree on it
asm("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(warp) : "r"(item / 32));
if (item < {{ 2 * ring + 2 }}) {
    const uint arrivals = item < {{ ring }} ? 129 : {{ 4 if tile.in_turns else 8 }};
    {{ ptx.hopper("mbarrier.init.shared::cta.b64 [%0], %1", '"r"(full + 8 * item), "r"(arrivals)') }}
    {{ ptx.hopper("fence.proxy.async.shared::cta") }}
}
barrier(CLK_LOCAL_MEM_FENCE);

{# Every warp starts with 168 registers, too few to finish 128 sums. Those that copy hand theirs over. #}
if (warp < 4) {
    {{ ptx.hopper("setmaxnreg.dec.sync.aligned.u32 72") }}
    const uint line = item / 8, chunk = item % 8;
    uint side = 0, phase = 1;  // a new barrier has passed the phase before its first
    #pragma unroll 1
    for (int number = get_group_id(0); number < tiles; number += get_num_groups(0)) {
        {{ gather.find_tile(tile.rows, tile.columns, "IN_ORDER(number, tiles)") }}
        int starts[{{ x_loads }}];
        uint masks[{{ x_loads }}];
        #pragma unroll
        for (int i = 0; i < {{ x_loads }}; i++) {
            const int loaded = first_row + line + i * 16;
            {{ gather.find_row("loaded", "starts[i]", "masks[i]", tile.rows) }}
        }
        #pragma unroll 1
        for (int slab = 0; slab < {{ slabs }}; slab++) {
            const int place = slab * 64 + chunk * 8;
            const uint to = base + side * {{ slab_bytes }};
            {{ gather.find_place("place", gemm.inner % 64 != 0) }}
            {{ await("free + 8 * side", "phase") }}
            if (item == 0) {
                {{ ptx.hopper("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%%0], %d" % (tile.columns * 128), '"r"(full + 8 * side)') }}
                {{ ptx.hopper("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%%0], [%%1], %d, [%%2]" % (tile.columns * 128),
                    '"r"(to + %d), "l"(weights + (%s)), "r"(full + 8 * side)' % (tile.rows * 128, weights.at(["panel", "slab"]))) }}
            }
            #pragma unroll
            for (int i = 0; i < {{ x_loads }}; i++) {
                asm volatile("cp.async.{{ 'ca' if is_cached else 'cg' }}.shared.global [%0], [%1], 16, %2;"
                    :: "r"(to + (line + i * 16) * 128 + (chunk ^ line % 8) * 16), "l"(x + (starts[i] + offset)),
                    "r"(~masks[i] & needs ? 0 : 16));
            }
            {{ ptx.hopper("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0]", '"r"(full + 8 * side)') }}
            {{ advance() }}
        }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
} else {
    {{ ptx.hopper("setmaxnreg.inc.sync.aligned.u32 216") }}
    const uint team = warp / 4 - 1, top = {{ "0" if tile.in_turns else "team * %d" % (64 * bands) }};
    #pragma unroll 1
    for (uint turn = {{ "team" if tile.in_turns else 0 }}; ; turn += {{ 2 if tile.in_turns else 1 }}) {
        const int number = get_group_id(0) + turn * get_num_groups(0);
        if (number >= tiles) break;
        uint side = turn * {{ slabs }} % {{ ring }}, phase = turn * {{ slabs }} / {{ ring }} % 2, last_side = 0;
        {{ gather.find_tile(tile.rows, tile.columns, "IN_ORDER(number, tiles)") }}
        {{ fragments.prefetch(bands, tile.columns, "top + warp % 4 * 16", 0, 64) }}
        {{ fragments.declare(bands, tile.columns) }}
{% if tile.in_turns %}
        if (turn) {{ await("turns + 8 * team", "(turn - 1) / 2 % 2") }}
{% endif %}
        #pragma unroll 1
        for (int slab = 0; slab < {{ slabs }}; slab++) {
            const uint from = base + side * {{ slab_bytes }};
            const ulong x_matrix = {{ ptx.matrix("from + top * 128") }};
            const ulong weight_matrix = {{ ptx.matrix("from + %d" % (tile.rows * 128)) }};
            {{ await("full + 8 * side", "phase") }}
            {{ ptx.hopper("fence.proxy.async.shared::cta") }}
            {{ ptx.hopper("wgmma.fence.sync.aligned") }}
{% for step in range(steps) %}
{% for band in range(bands) %}
            {{ ptx.start_multiplying(numbered("sum%d_" % band, tile.columns // 2),
                "x_matrix + %d" % (band * 512 + step * 2), "weight_matrix + %d" % (step * 2)) }}
{% endfor %}
{% endfor %}
            {{ ptx.hopper("wgmma.commit_group.sync.aligned") }}
            {{ ptx.hopper("wgmma.wait_group.sync.aligned 1") }}
            if (slab) {{ arrive("free + 8 * last_side") }}
            last_side = side;
            {{ advance() }}
        }
        {{ arrive("turns + 8 * (1 - team)") if tile.in_turns }}
{% for band in range(bands) %}
        {{ ptx.finish_multiplying(numbered("sum%d_" % band, tile.columns // 2)) }}
{% endfor %}
        {{ arrive("free + 8 * last_side") }}
        {{ fragments.store(bands, tile.columns, "top + warp % 4 * 16", 0, 64) }}
    }
}
