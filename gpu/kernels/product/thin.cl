{#
Products with few weights, on tensor cores and with no local memory. Each lane reads its fragments straight from
the first-level cache, eight neighbouring places at a time: the order of a sum's places does not matter, as long as
the weights have the same. Unless x lies `in_chunks` of eight halves, as a picture does not, they are read singly.
#}
{% import "product/gather.cl" as gather with context %}
{% import "product/fragments.cl" as fragments with context %}
{% import "ptx.cl" as ptx with context %}
{% set steps, blocks = weights.shape[1:3] %}
{% set top = "warp * %d" % (16 * tile.bands) %}
{{ gather.find_tile(tile.rows, tile.columns) }}
const uint warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
int starts[{{ 2 * tile.bands }}];
uint masks[{{ 2 * tile.bands }}];
#pragma unroll
for (int i = 0; i < {{ 2 * tile.bands }}; i++) {
    const int loaded = first_row + {{ top }} + i * 8 + lane / 4;
    {{ gather.find_row("loaded", "starts[i]", "masks[i]", 1) }}
}
{{ fragments.prefetch(tile.bands, tile.columns, top, 0, 16) }}
{{ fragments.declare(tile.bands, tile.columns) }}
global const uint4 *const own_weights = (global const uint4 *)weights + panel * {{ steps * blocks * 32 }} + lane;
#pragma unroll {{ steps if steps <= 5 else 3 }}
for (int step = 0; step < {{ steps }}; step++) {
    uint4 seen[{{ 2 * tile.bands }}];
{% if in_chunks %}
    const int place = step * 32 + lane % 4 * 8;
    {{ gather.find_place("place", gemm.inner % 32 != 0) }}
    #pragma unroll
    for (int i = 0; i < {{ 2 * tile.bands }}; i++) {
        seen[i] = 0;
        if (!(~masks[i] & needs)) seen[i] = *(global const uint4 *)(x + (starts[i] + offset));
    }
{% else %}
    float singles[{{ 2 * tile.bands }}][8];
    #pragma unroll
    for (int k = 0; k < 8; k++) {
        const int place = step * 32 + lane % 4 * 8 + k;
        {{ gather.find_place("place", gemm.inner % 32 != 0) }}
        #pragma unroll
        for (int i = 0; i < {{ 2 * tile.bands }}; i++) {
            singles[i][k] = 0;
            if (!(~masks[i] & needs)) singles[i][k] = {{ x.load_at("x + (starts[i] + offset)") }};
        }
    }
    #pragma unroll
    for (int i = 0; i < {{ 2 * tile.bands }}; i++) {
        seen[i] = (uint4)({% for k in range(0, 8, 2) %}pack_halves(singles[i][{{ k }}], singles[i][{{ k + 1 }}]){{ ", " if k < 6 }}{% endfor %});
    }
{% endif %}
{% for block in range(blocks) %}
    const uint4 weight{{ block }} = own_weights[step * {{ blocks * 32 }} + {{ block * 32 }}];
{% for low, high in (("x", "y"), ("z", "w")) %}
{% for band in range(tile.bands) %}
{% set upper, lower, weight = "seen[%d]." % (2 * band), "seen[%d]." % (2 * band + 1), "weight%d." % block %}
    {{ ptx.multiply_add(numbered("sum%d_" % band, 4 * block + 4)[-4:],
        [upper + low, lower + low, upper + high, lower + high], [weight + low, weight + high]) }}
{% endfor %}
{% endfor %}
{% endfor %}
}
{{ fragments.store(tile.bands, tile.columns, top, 0, 16) }}
