{#
Applies one matrix along both axes of a tile. With `before`, it takes overlapping tiles from a picture;
without, it finishes tiles into one.
#}
{% from "product/blocks.cl" import for_each_block with context %}
{% set vector = x.type(width) %}
{% set outer = numbered("i", tiles | length - 2) %}
{{ for_each_block(tiles[:-2], tiles[-2], x.shape[-1]) }}
    const int top = {{ outer[-1] }} * {{ side }}, left = block * {{ side }};
    {{ vector }} partial[{{ sums | length }}][{{ span }}];
    #pragma unroll
    for (int column = 0; column < {{ span }}; column++) {
{% for row in range(span) %}
{% if before %}
        {{ vector }} seen{{ row }} = 0;
        {
            const int down = top + {{ row - before[0] }}, across = left + column - {{ before[1] }};
            if ((uint)down < {{ x.shape[-3] }} && (uint)across < {{ x.shape[-2] }}) {
                seen{{ row }} = {{ x.load(outer[:-1] + ["down", "across", "channel"], width) }};
            }
        }
{% else %}
        const {{ vector }} seen{{ row }} = {{ x.load(outer + ["block", "%d + column" % (row * span), "channel"], width) }};
{% endif %}
{% endfor %}
{% for sum in sums %}
        partial[{{ loop.index0 }}][column] = {{ sum.format(*numbered("seen", span)) }};
{% endfor %}
    }
    #pragma unroll{{ " 1" if target.is_cpu }}
    for (int row = 0; row < {{ sums | length }}; row++) {
{% for column in range(span) %}
        const {{ vector }} term{{ column }} = partial[row][{{ column }}];
{% endfor %}
{% for sum in sums %}
{% if before %}
        {
{% set index = outer + ["block", "row * %d + %d" % (span, loop.index0), "channel"] %}
{% else %}
        if (top + row < {{ result.shape[-3] }} && left + {{ loop.index0 }} < {{ result.shape[-2] }}) {
{% set index = outer[:-1] + ["top + row", "left + %d" % loop.index0, "channel"] %}
{% endif %}
            const {{ vector }} value = {{ sum.format(*numbered("term", span)) }};
            {{ result.store("value", index, width) }}
        }
{% endfor %}
    }
}
