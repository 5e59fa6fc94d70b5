{#
Halves on NVIDIA's tensor cores, by mma.sync or by wgmma. Asynchronous copies fill a ring of slabs in local
memory. A slab has 64 halves of each row and feature, in the 128-byte swizzle that both instructions read
without bank conflicts. Features are shuffled on their way in, so that a thread ends with `run` neighbours.
#}
{% import "product/gather.cl" as gather with context %}
{% set slabs = ceil_div(gemm.inner, 64) %}
{% set ring = min(tile.ring, slabs) %}
{% set lag = tile.lag if slabs > ring else 0 %}
{% set ahead = ring - 1 - lag if slabs > ring else slabs %}
{% set steps = min(4, ceil_div(gemm.inner, 16)) %}
{% set slab_bytes = (tile.rows + tile.columns) * 128 %}
{% set lines = group_size // 8 %}
{% set x_loads, weight_loads = tile.rows // lines, ceil_div(tile.columns, lines) %}
{% set bands, own = tile.rows // (group_size // 2), tile.columns // 2 %}
{% set has_tail = gemm.inner % 64 != 0 %}
{% set alignment = 1024 if wgmma else 128 %}

{% macro fetch(slab, side) %}
if (chunk < {{ 2 * steps }}) {
    const int place = ({{ slab }}) * 64 + chunk * 8;
    const uint to = own_place + ({{ side }}) * {{ slab_bytes }};
    {{ gather.find_place("place", has_tail) }}
    #pragma unroll
    for (int i = 0; i < {{ x_loads }}; i++) {
        asm volatile("cp.async.{{ 'ca' if tile.cached else 'cg' }}.shared.global [%0], [%1], 16, %2;"
            :: "r"(to + i * {{ lines * 128 }}), "l"(x + (starts[i] + offset)), "r"(~masks[i] & needs ? 0 : 16));
    }
    #pragma unroll
    for (int i = 0; i < {{ weight_loads }}; i++) {
        if ({{ "line + i * %d < %d" % (lines, tile.columns) if tile.columns % lines else "true" }}) {
            asm volatile("cp.async.{{ 'ca' if slabs <= 4 else 'cg' }}.shared.global [%0], [%1], 16, %2;"
                :: "r"(to + {{ tile.rows * 128 }} + i * {{ lines * 128 }}),
                "l"(weights + (weight_starts[i] + {{ weights.at({tuple(range(gemm.group_rank + 1, weights.shape | length)): "place"}) }})),
                "r"(needs >> 31 ? 0 : 16));
        }
    }
}
{% endmacro %}

{% macro hopper(instruction) %}
asm volatile("{{ HOPPER_ONLY }}{{ instruction }};" ::: "memory");
{% endmacro %}

local uchar memory[{{ ring * slab_bytes }}] __attribute__((aligned({{ alignment }})));
const uint base = (uint)(size_t)memory;
{{ gather.find_tile(tile.rows, tile.columns) }}
const uint item = get_local_id(0), warp = item / 32, lane = item % 32, line = item / 8, chunk = item % 8;
const uint own_place = base + line * 128 + (chunk ^ line % 8) * 16;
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
#pragma unroll
for (int slab = 0; slab < {{ ahead }}; slab++) {
    {{ fetch("slab", "slab") }}
    asm volatile("cp.async.commit_group;");
}

{% for band in range(bands) %}
float {% for i in range(own) %}sum{{ band }}_{{ i }} = 0{{ ", " if not loop.last }}{% endfor %};
{% endfor %}
uint side = 0, free_side = {{ ahead % ring }};
#pragma unroll 1
for (int slab = 0; slab < {{ slabs }}; slab++) {
    asm volatile("cp.async.wait_group {{ ahead - 1 }};" ::: "memory");
{% if wgmma %}
    {{ hopper("fence.proxy.async.shared::cta") }}
{% endif %}
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint x_slab = base + side * {{ slab_bytes }}, weight_slab = x_slab + {{ tile.rows * 128 }};
{% if wgmma %}
    // A descriptor holds an address in units of 16 bytes, 1024 bytes between groups of 8 rows, and the swizzle.
    const ulong x_matrix = 0x4000004000010000UL | ((x_slab + warp / 4 * 8192) & 0x3ffff) >> 4;
    const ulong weight_matrix = 0x4000004000010000UL | (weight_slab & 0x3ffff) >> 4;
    {{ hopper("wgmma.fence.sync.aligned") }}
{% for step in range(steps) %}
{% for band in range(bands) %}
    asm volatile("{{ HOPPER_ONLY }}wgmma.mma_async.sync.aligned.m64n{{ tile.columns }}k16.f32.f16.f16 "
        "{ {{ numbered('%', own) | join(', ') }} }, %{{ own }}, %{{ own + 1 }}, 1, 1, 1, 0, 0;"
        : {% for i in range(own) %}"+f"(sum{{ band }}_{{ i }}){{ ", " if not loop.last }}{% endfor %}

        : "l"(x_matrix + {{ band * group_size * 4 + step * 2 }}), "l"(weight_matrix + {{ step * 2 }}));
{% endfor %}
{% endfor %}
    {{ hopper("wgmma.commit_group.sync.aligned") }}
{% endif %}
    if (slab + {{ ahead }} < {{ slabs }}) {
        {{ fetch("slab + %d" % ahead, "free_side") }}
    }
    asm volatile("cp.async.commit_group;");
{% if wgmma %}
    {{ hopper("wgmma.wait_group.sync.aligned %d" % lag) }}
{% else %}
    #pragma unroll
    for (int step = 0; step < {{ steps }}; step++) {
        uint a[{{ bands }}][4], b[2];
        #pragma unroll
        for (int band = 0; band < {{ bands }}; band++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 { %0, %1, %2, %3}, [%4];"
                : "=r"(a[band][0]), "=r"(a[band][1]), "=r"(a[band][2]), "=r"(a[band][3])
                : "r"(x_slab + (band * {{ group_size // 2 }} + warp * 16 + lane % 16) * 128
                    + ((step * 2 + lane / 16) ^ lane % 8) * 16));
        }
{% for block in range(tile.columns // 8) %}
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 { %0, %1}, [%2];" : "=r"(b[0]), "=r"(b[1])
            : "r"(weight_slab + ({{ block * 8 }} + lane % 8) * 128 + ((step * 2 + lane / 8 % 2) ^ lane % 8) * 16));
{% for band in range(bands) %}
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{ %0, %1, %2, %3}, { %4, %5, %6, %7}, { %8, %9}, { %0, %1, %2, %3};"
            : {% for i in range(4) %}"+f"(sum{{ band }}_{{ 4 * block + i }}){{ ", " if not loop.last }}{% endfor %}

            : {% for i in range(4) %}"r"(a[{{ band }}][{{ i }}]), {% endfor %}"r"(b[0]), "r"(b[1]));
{% endfor %}
{% endfor %}
    }
{% endif %}
    side = side == {{ ring - 1 }} ? 0 : side + 1;
    free_side = free_side == {{ ring - 1 }} ? 0 : free_side + 1;
}
{% if wgmma %}
{{ hopper("wgmma.wait_group.sync.aligned 0") }}
// The compiler does not know that the sums change until now.
{% for band in range(bands) %}
asm volatile("" : {% for i in range(own) %}"+f"(sum{{ band }}_{{ i }}){{ ", " if not loop.last }}{% endfor %});
{% endfor %}
{% endif %}

{% for band in range(bands) %}
{% for half in range(2) %}
{
    const int row = first_row + {{ band * group_size // 2 + half * 8 }} + warp * 16 + lane / 4;
    if ({{ "row < %d" % gemm.rows if gemm.rows % tile.rows else "true" }}) {
{% for span in range(tile.columns // (4 * run)) %}
        {
            const float{{ run }} value = (float{{ run }})(
                {%- for i in range(run) %}sum{{ band }}_{{ span * 2 * run + i // 2 * 4 + half * 2 + i % 2 }}{{ ", " if not loop.last }}{% endfor %});
            const int feature = panel * {{ tile.columns }} + {{ span * 4 * run }} + lane % 4 * {{ run }};
            {{ gather.finish("value", "row", "feature", run, tile.columns) }}
        }
{% endfor %}
    }
}
{% endfor %}
{% endfor %}
