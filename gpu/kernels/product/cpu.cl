{# A work-item sweeps one panel of weights over some rows, a tile at a time, with the sums in registers. #}
{% import "product/gather.cl" as gather with context %}
{% set vector = result.type(width) %}
{% set weights_axes = range(gemm.group_rank + 2, weights.shape | length) | list %}
{{ gather.find_tile(rows * sweep, vectors * width) }}
for (int top = first_row; top < MINIMUM(first_row + {{ rows * sweep }}, {{ gemm.rows }}); top += {{ rows }}) {
    int starts[{{ rows }}];
    uint masks[{{ rows }}];
    #pragma unroll
    for (int r = 0; r < {{ rows }}; r++) {{ gather.find_row("top + r", "starts[r]", "masks[r]", 1) }}
{% for r in range(rows) %}
    {{ vector }} {% for v in range(vectors) %}sum{{ r }}_{{ v }} = 0{{ ", " if not loop.last }}{% endfor %};
{% endfor %}
    #pragma unroll 1
    for (int place = 0; place < {{ gemm.inner }}; place += {{ gemm.depth }}) {
        {{ gather.find_place("place", false) }}
{% for r in range(rows) %}
        global const {{ x.stored_type }} *const row{{ r }} =
            {{ "~masks[%d] & needs ? outside :" % r if gemm.edges }} x + (starts[{{ r }}] + offset);
{% endfor %}
        global const {{ weights.stored_type }} *const line = weights
            + ({{ weights.at({gemm.group_axes: "group", (gemm.group_rank,): "panel", tuple(weights_axes): "place"}) }});
{% if prefetches %}
        // Between them, the tiles of a sweep fetch the next panel.
        {% set pace = ceil_div(vectors * width, sweep) %}
        global const {{ weights.stored_type }} *const coming =
            line + {{ gemm.inner * vectors * width }} - place * {{ vectors * width }}
            + ((top - first_row) / {{ rows }} * {{ gemm.inner }} + place) * {{ pace }};
{% endif %}
        #pragma unroll 1
        for (long k = 0; k < {{ gemm.depth }}; k++) {
{% for start in range(0, pace if prefetches else 0, 16) %}
            PREFETCH(coming + k * {{ pace }} + {{ start }});
{% endfor %}
{% for v in range(vectors) %}
            const {{ vector }} weight{{ v }} = convert_{{ vector }}(
                {{ weights.load_at("line + k * %d + %d" % (weights.strides[-1], v * width), width, gemm.group_rank + 1) }});
{% endfor %}
{% for r in range(rows) %}
            const {{ vector }} seen{{ r }} =
                ({{ result.type() }}){{ x.load_at("row%d + k * %d" % (r, x.strides[-1])) }} - {{ gemm.zero_point }};
            {% for v in range(vectors) %}sum{{ r }}_{{ v }} += seen{{ r }} * weight{{ v }}; {% endfor %}

{% endfor %}
        }
    }
    // One copy of the fused ops serves the whole tile, which keeps compiling quick.
    const {{ vector }} sums[] = {
{% for r in range(rows) %}
        {% for v in range(vectors) %}sum{{ r }}_{{ v }}, {% endfor %}

{% endfor %}
    };
    #pragma unroll 1
    for (int row = top; row < MINIMUM(top + {{ rows }}, {{ gemm.rows }}); row++) {
        #pragma unroll
        for (int v = 0; v < {{ vectors }}; v++) {
            const {{ vector }} value = sums[(row - top) * {{ vectors }} + v];
            const int feature = (panel * {{ vectors }} + v) * {{ width }};
            {{ gather.finish("value", "row", "feature", width, vectors * width) }}
        }
    }
}
