{#
A warp keeps 16 rows of queries, scores and sums in registers, as fragments: a thread has two neighbours in every
eight columns, in two rows. The scores' fragments become the weights' without leaving the thread. Blocks of keys
and values pass through a ring in local memory, in panels of 64 halves with the swizzle that the products use.
wgmma reads its queries from local memory too: ptxas 13 gives away the registers of one that outlives a loop.
#}
{% import "attention/heads.cl" as common with context %}
{% import "ptx.cl" as ptx with context %}
{% set wgmma, is_staged = target.family == "wgmma", target.family == "mma75" %}
{% set block, blocks = tile.block, ceil_div(heads.length, tile.block) %}
{% set ring = min(tile.ring, blocks) %}
{% set ahead = max(ring - 1, 1) %}
{% set steps, panel_bytes = ceil_div(heads.depth, 16), block * 128 %}
{% set values_start = ceil_div(heads.depth, 64) * panel_bytes %}
{% set side_bytes = values_start + ceil_div(columns, 64) * panel_bytes %}
{% set scores, sums, shares = numbered("score", block // 2), numbered("sum", columns // 2), numbered("share", block // 4) %}
{# Without a bias, the scale can join the factor that turns exp into exp2. #}
{% set is_plain = not heads.biases and heads.op.scale > 0 %}
{% set gain = "(%s * M_LOG2E_F)" % scale if is_plain else "M_LOG2E_F" %}

{% macro place(key, chunk, lines=block) %}(({{ chunk }}) / 8 * {{ lines * 128 }} + ({{ key }}) * 128 + (({{ chunk }}) % 8 ^ ({{ key }}) % 8) * 16){% endmacro %}

{#
Copies `count` lines of x, from line `top` and column `left` on, with zeros past its ends. A thread keeps to one
chunk, in every line that is a multiple of 8 on: so its addresses differ by constants.
#}
{% macro copy(x, to, top, count, left, chunks) %}
{% set lines = group_size // chunks // 8 * 8 or group_size // chunks %}
#pragma unroll
for (int i = 0; i < {{ ceil_div(count, lines) }}; i++) {
    const uint first = item / {{ chunks }}, own = first + i * {{ lines }}, chunk = item % {{ chunks }};
    if ({{ "first < %d" % lines if lines * chunks < group_size else "true" }} && {{ "own < %d" % count if count % lines else "true" }}) {
        const int line = {{ top }} + own, column = {{ left }} + chunk * 8;
        const bool is_inside = {{ "line < %d" % x.shape[-2] if x.shape[-2] % count else "true" }}
            && {{ "column < %d" % x.shape[-1] if x.shape[-1] % (8 * chunks) else "true" }};
        const uint to = {{ to }} + {{ place("own", "chunk", count) if lines % 8 else "%s + i * %d" % (place("first", "chunk", count), lines * 128) }};
        global const half *const from = {{ x.name }} + ({{ x.at(heads.index("%s + first" % top, "column")) }})
            + (long)i * {{ lines * x.strides[-2] }};
{% if is_staged %}
        *(local uint4 *)(scratch + to) = is_inside ? *(global const uint4 *)from : (uint4)(0);
{% else %}
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(base + to), "l"(from), "r"(is_inside ? 16 : 0));
{% endif %}
    }
}
{% endmacro %}

{% macro fetch(number, side) %}
{% set to, top = "%s * %d" % (side, side_bytes), "(%s) * %d" % (number, block) %}
{{ copy(keys, to, top, block, 0, 2 * steps) }}
{{ copy(values, "%s + %d" % (to, values_start), top, block, "first_column", columns // 8) }}
{% endmacro %}

{% macro commit() %}{{ 'asm volatile("cp.async.commit_group;");' if not is_staged }}{% endmacro %}

{{ common.find_tile() }}
const uint base = (uint)(size_t)scratch, item = get_local_id(0), lane = item % 32, pair = lane % 4 * 2;
const int row0 = first_row + item / 32 * 16 + lane / 4, row1 = row0 + 8;
AWAIT_INPUTS;
{{ copy(queries, ring * side_bytes, "first_row", rows, 0, 2 * steps) if wgmma }}
{% for number in range(ahead) %}
{{ fetch(number, number) }}
{{ commit() }}
{% endfor %}
{% for i in range(4 * steps) if not wgmma %}
{% set column = i // 2 * 8 %}
const uint query{{ i }} = {{ 0 if column >= heads.depth else "*(global const uint *)(queries + (%s))"
    % queries.at(heads.index(common.within("row%d" % (i % 2), heads.rows), "%d + pair" % column)) }};
{% endfor %}
float {{ sums | join(" = 0, ") }} = 0;
float highest0 = {{ "-INFINITY" if is_plain else "-FLT_MAX" }}, highest1 = highest0, total0 = 0, total1 = 0;
uint side = 0, free_side = {{ ahead % ring }};
#pragma unroll 1
for (int number = 0; number < {{ blocks }}; number++) {
    {{ 'asm volatile("cp.async.wait_group %d;" ::: "memory");' % (ahead - 1) if not is_staged }}
    {{ ptx.hopper("fence.proxy.async.shared::cta") if wgmma }}
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint key_block = base + side * {{ side_bytes }}, value_block = key_block + {{ values_start }};
    float {{ scores | join(", ") }};
{% if wgmma %}
    {{ ptx.hopper("wgmma.fence.sync.aligned") }}
{% for step in range(steps) %}
    {{ ptx.start_multiplying(scores,
        "%s + %d" % (ptx.matrix("base + %d + item / 128 * 8192" % (ring * side_bytes)), step // 4 * rows * 8 + step % 4 * 2),
        "%s + %d" % (ptx.matrix("key_block"), step // 4 * panel_bytes // 16 + step % 4 * 2), starts=step == 0) }}
{% endfor %}
    {{ ptx.hopper("wgmma.commit_group.sync.aligned") }}
{% endif %}
    if (number + {{ ahead }} < {{ blocks }}) {
        {{ fetch("number + %d" % ahead, "free_side") }}
    }
    {{ commit() }}
{% if wgmma %}
    {{ ptx.finish_multiplying(scores) }}
{% else %}
    uint b0, b1, b2, b3;
    {{ scores | join(" = ") }} = 0;
{% for step in range(steps) %}
{% for key in range(0, block, 16) %}
    {{ ptx.load_matrices(numbered("b", 4), "key_block + %d + %s"
        % (key * 128, place("lane / 16 * 8 + lane % 8", "%d + lane / 8 %% 2" % (2 * step)))) }}
{% for half in range(2) %}
    {{ ptx.multiply_add(scores[key // 2 + 4 * half:][:4], numbered("query", 4 * step + 4)[-4:], numbered("b", 4)[2 * half:][:2]) }}
{% endfor %}
{% endfor %}
{% endfor %}
{% endif %}

{% for i in range(0, block // 2, 2) if not is_plain %}
    {
        const int key = number * {{ block }} + {{ i // 4 * 8 }} + pair;
        const float2 bias = {{ common.biases("row%d" % (i // 2 % 2), "key", 2, -1) }};
        score{{ i }} = score{{ i }} * {{ scale }} + bias.x;
        score{{ i + 1 }} = score{{ i + 1 }} * {{ scale }} + bias.y;
    }
{% endfor %}
{% if heads.length % block %}
    if (number == {{ blocks - 1 }}) {
{% for i in range(heads.length % block // 8 * 4, block // 2) %}
        if ({{ i // 4 * 8 + i % 2 }} + pair >= {{ heads.length % block }}) score{{ i }} = -INFINITY;
{% endfor %}
    }
{% endif %}
{% for half in range(2) %}
    {
        float top = highest{{ half }};
{% for i in range(2 * half, block // 2, 4) %}
        top = fmax(top, fmax(score{{ i }}, score{{ i + 1 }}));
{% endfor %}
        top = fmax(top, from_lane(top, 1));
        top = fmax(top, from_lane(top, 2));
        const float fade = power_of_two1((highest{{ half }} - top) * {{ gain }}), shift = top * {{ gain }};
        highest{{ half }} = top;
        total{{ half }} *= fade;
{% for i in range(block // 2) if i // 2 % 2 == half %}
        total{{ half }} += score{{ i }} = power_of_two1({{ "fma(score%d, %s, -shift)" % (i, gain) if is_plain else "(score%d - top) * %s" % (i, gain) }});
{% endfor %}
        {% for i in range(columns // 2) if i // 2 % 2 == half %}sum{{ i }} *= fade; {% endfor %}

    }
{% endfor %}
{% for share in shares %}
    uint {{ share }} = pack_halves(score{{ 2 * loop.index0 }}, score{{ 2 * loop.index0 + 1 }});
{% endfor %}

{% if wgmma %}
    {{ ptx.settle(sums) }}
    {{ ptx.settle(shares, "r") }}
    {{ ptx.hopper("wgmma.fence.sync.aligned") }}
{% for key in range(0, block, 16) %}
{% for column in range(0, columns, 64) %}
    {{ ptx.start_multiplying(sums[column // 2:][:32], shares[key // 4:][:4],
        "%s + %d" % (ptx.matrix("value_block"), (column // 64 * panel_bytes + key * 128) // 16), transposed=true) }}
{% endfor %}
{% endfor %}
    {{ ptx.hopper("wgmma.commit_group.sync.aligned") }}
    {{ ptx.finish_multiplying(sums) }}
{% else %}
{% for key in range(0, block, 16) %}
{% for column in range(0, columns, 16) %}
{% set halves = min(2, (columns - column) // 8) %}
    {{ ptx.load_matrices(numbered("b", 2 * halves), "value_block + %d + %s"
        % (key * 128, place("lane % 16", "%d + lane / 16 %% %d" % (column // 8, halves))), transposed=true) }}
{% for half in range(halves) %}
    {{ ptx.multiply_add(sums[column // 2 + 4 * half:][:4], shares[key // 4:][:4], numbered("b", 4)[2 * half:][:2]) }}
{% endfor %}
{% endfor %}
{% endfor %}
{% endif %}
    side = side == {{ ring - 1 }} ? 0 : side + 1;
    free_side = free_side == {{ ring - 1 }} ? 0 : free_side + 1;
}

{# Neighbouring lanes swap pairs, so that each stores four columns, and four lanes fill a sector of memory. #}
const bool is_odd = lane % 2;
{% for half in range(2) %}
total{{ half }} += from_lane(total{{ half }}, 1);
total{{ half }} += from_lane(total{{ half }}, 2);
{% for i in range(2 * half, columns // 2, 8) %}
{% set next = i + 4 if i + 4 < columns // 2 else i %}
{
    const float2 early = (float2)(sum{{ i }}, sum{{ i + 1 }}), late = (float2)(sum{{ next }}, sum{{ next + 1 }});
    const float2 given = is_odd ? early : late, taken = (float2)(from_lane(given.x, 1), from_lane(given.y, 1));
    const float4 sum = is_odd ? (float4)(taken, late) : (float4)(early, taken);
    const float4 value = {{ common.averaged("sum", "total%d" % half, "float4") }};
    const int column = first_column + {{ i // 4 * 8 }} + lane % 2 * 8 + (lane & 2) * 2;
    if (row{{ half }} < {{ heads.rows }}{{ " && !is_odd" if next == i }}) {
        {{ (result.store_clipped if heads.columns % columns else result.store)("value", heads.index("row%d" % half, "column"), 4) }}
    }
}
{% endfor %}
{% endfor %}
