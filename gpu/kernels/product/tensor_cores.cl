{#
Halves on NVIDIA's tensor cores, by mma.sync or by wgmma. Asynchronous copies fill a ring of slabs in local
memory; on Turing, which has none, the next slab waits in registers. A slab has 32 or 64 halves of each row and
feature, in the swizzle that both instructions read without bank conflicts. Warps that find no rows of their own
share out the columns.
#}
{% import "product/gather.cl" as gather with context %}
{% import "product/fragments.cl" as fragments with context %}
{% import "ptx.cl" as ptx with context %}
{% set is_staged = target.family == "mma75" %}
{% set chunks, pitch = tile.slab // 8, tile.slab * 2 %}
{% set slabs = ceil_div(gemm.inner, tile.slab) %}
{% set ring = min(tile.ring, slabs) %}
{% set lag = tile.lag if slabs > ring else 0 %}
{% set ahead = ring - 1 - lag if slabs > ring else 1 if is_staged else slabs %}
{% set steps = min(tile.slab // 16, ceil_div(gemm.inner, 16)) %}
{% set slab_bytes = (tile.rows + tile.columns) * pitch %}
{% set lines = group_size // chunks %}
{% set x_loads, weight_loads = tile.rows // lines, ceil_div(tile.columns, lines) %}
{% set down = min(tile.warps, tile.rows // 16) %}
{% set bands, own = tile.rows // (16 * down), tile.own_columns // 2 %}
{% set weights_first = is_brief and weights.view.storage.constant is not none %}
{% set has_tail = gemm.inner % tile.slab != 0 %}
{% set has_weights = "line + i * %d < %d" % (lines, tile.columns) if tile.columns % lines else "true" %}

{# Where a row keeps one of its chunks of 16 bytes. #}
{% macro swizzled(chunk, row) %}(({{ chunk }}) ^ {{ row }} / {{ 8 // chunks }} % {{ chunks }}) * 16{% endmacro %}

{% macro copy(staged, to, from, is_zero, cached) %}
{% if is_staged %}
{{ staged }} = 0;
if (!({{ is_zero }})) {{ staged }} = *(global const uint4 *)({{ from }});
{% else %}
asm volatile("cp.async.{{ 'ca' if cached else 'cg' }}.shared.global [%0], [%1], 16, %2;"
    :: "r"(base + {{ to }}), "l"({{ from }}), "r"({{ is_zero }} ? 0 : 16));
{% endif %}
{% endmacro %}

{% macro fetch(slab, side, of_x=true, of_weights=true) %}
if (chunk < {{ 2 * steps }}) {
    const int place = ({{ slab }}) * {{ tile.slab }} + chunk * 8;
    const uint to = own_place + ({{ side }}) * {{ slab_bytes }};
    {{ gather.find_place("place", has_tail) }}
{% if of_x %}
    #pragma unroll
    for (int i = 0; i < {{ x_loads }}; i++) {
        {{ copy("next_x[i]", "to + i * %d" % (lines * pitch), "x + (starts[i] + offset)", "~masks[i] & needs", tile.cached) }}
    }
{% endif %}
{% if of_weights %}
    const int weight_offset = {{ weights.at({tuple(range(gemm.group_rank + 1, weights.shape | length)): "place"}) }};
    #pragma unroll
    for (int i = 0; i < {{ weight_loads }}; i++) {
        if ({{ has_weights }}) {
            {{ copy("next_weights[i]", "to + %d + i * %d" % (tile.rows * pitch, lines * pitch),
                "weights + (weight_starts[i] + weight_offset)", "needs >> 31", slabs <= 4) }}
        }
    }
{% endif %}
}
{% endmacro %}

{% macro commit() %}
{% if not is_staged %}
asm volatile("cp.async.commit_group;");
{% endif %}
{% endmacro %}

const uint base = (uint)(size_t)scratch;
{{ gather.find_tile(tile.rows, tile.columns) }}
const uint item = get_local_id(0), warp = item / 32, lane = item % 32;
const uint top = warp % {{ down }} * 16, left = warp / {{ down }} % {{ tile.warps // down }} * {{ tile.own_columns }};
const uint line = item / {{ chunks }}, chunk = item % {{ chunks }};
const uint own_place = line * {{ pitch }} + {{ swizzled("chunk", "line") }};
{% if is_staged %}
uint4 next_x[{{ x_loads }}], next_weights[{{ weight_loads }}];
{% endif %}
int starts[{{ x_loads }}], weight_starts[{{ weight_loads }}];
uint masks[{{ x_loads }}];
#pragma unroll
for (int i = 0; i < {{ x_loads }}; i++) {
    const int loaded = first_row + line + i * {{ lines }};
    {{ gather.find_row("loaded", "starts[i]", "masks[i]", tile.rows) }}
}
#pragma unroll
for (int i = 0; i < {{ weight_loads }}; i++) {
    const uint column = line + i * {{ lines }};
    const int shuffled = panel * {{ tile.columns }} + column / {{ 4 * run }} * {{ 4 * run }}
        + column % 8 / 2 * {{ run }} + column % {{ 4 * run }} / 8 * 2 + column % 2;
    const int feature = MINIMUM(shuffled, {{ gemm.features - 1 }});
    weight_starts[i] = {{ weights.at({gemm.group_axes: "group", (gemm.group_rank,): "feature"}) }};
}
{% if weights_first %}
#pragma unroll
for (int slab = 0; slab < {{ ahead }}; slab++) {{ fetch("slab", "slab", of_x=false) }}
{% endif %}
AWAIT_INPUTS;
#pragma unroll
for (int slab = 0; slab < {{ ahead }}; slab++) {
    {{ fetch("slab", "slab", of_weights=not weights_first) }}
    {{ commit() }}
}

{{ fragments.prefetch(bands, tile.own_columns, "top", "left", 16 * down) if not is_brief }}
{{ fragments.declare(bands, tile.own_columns) }}
uint side = 0, free_side = {{ ahead % ring }};
#pragma unroll 1
for (int slab = 0; slab < {{ slabs }}; slab++) {
{% if is_staged %}
    if (chunk < {{ 2 * steps }}) {
        local uint4 *const to = (local uint4 *)(scratch + own_place + side * {{ slab_bytes }});
        #pragma unroll
        for (int i = 0; i < {{ x_loads }}; i++) to[i * {{ group_size }}] = next_x[i];
        #pragma unroll
        for (int i = 0; i < {{ weight_loads }}; i++) {
            if ({{ has_weights }}) to[{{ tile.rows * chunks }} + i * {{ group_size }}] = next_weights[i];
        }
    }
{% else %}
    asm volatile("cp.async.wait_group {{ ahead - 1 }};" ::: "memory");
{% endif %}
{% if wgmma %}
    {{ ptx.hopper("fence.proxy.async.shared::cta") }}
{% endif %}
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint x_slab = base + side * {{ slab_bytes }}, weight_slab = x_slab + ({{ tile.rows }} + left) * {{ pitch }};
{% if wgmma %}
    const ulong x_matrix = {{ ptx.matrix("x_slab + top / 64 * 8192") }}, weight_matrix = {{ ptx.matrix("weight_slab") }};
    {{ ptx.hopper("wgmma.fence.sync.aligned") }}
{% for step in range(steps) %}
{% for band in range(bands) %}
    {{ ptx.start_multiplying(numbered("sum%d_" % band, own),
        "x_matrix + %d" % (band * down * 128 + step * 2), "weight_matrix + %d" % (step * 2)) }}
{% endfor %}
{% endfor %}
    {{ ptx.hopper("wgmma.commit_group.sync.aligned") }}
{% endif %}
    if (slab + {{ ahead }} < {{ slabs }}) {
        {{ fetch("slab + %d" % ahead, "free_side") }}
    }
    {{ commit() }}
{% if wgmma %}
    {{ ptx.hopper("wgmma.wait_group.sync.aligned %d" % lag) }}
{% else %}
    #pragma unroll
    for (int step = 0; step < {{ steps }}; step++) {
        uint b0, b1;
{% for band in range(bands) %}
        uint {{ numbered("a%d_" % band, 4) | join(", ") }};
        {{ ptx.load_matrices(numbered("a%d_" % band, 4), "x_slab + (%d + top + lane %% 16) * %d + %s"
            % (band * down * 16, pitch, swizzled("step * 2 + lane / 16", "lane"))) }}
{% endfor %}
{% for block in range(tile.own_columns // 8) %}
        {{ ptx.load_matrices(["b0", "b1"], "weight_slab + (%d + lane %% 8) * %d + %s"
            % (block * 8, pitch, swizzled("step * 2 + lane / 8 % 2", "lane"))) }}
{% for band in range(bands) %}
        {{ ptx.multiply_add(numbered("sum%d_" % band, own)[4 * block:4 * block + 4], numbered("a%d_" % band, 4), ["b0", "b1"]) }}
{% endfor %}
{% endfor %}
    }
{% endif %}
    side = side == {{ ring - 1 }} ? 0 : side + 1;
    free_side = free_side == {{ ring - 1 }} ? 0 : free_side + 1;
}
{% for band in range(bands) if wgmma %}
{{ ptx.finish_multiplying(numbered("sum%d_" % band, own)) }}
{% endfor %}
{{ fragments.store(bands, tile.own_columns, "top", "left", 16 * down) }}
