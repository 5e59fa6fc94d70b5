{#
x is [frames, batch, *spatial, channels], and the weights are [frames, *window, channels]. A block is `pixels`
neighbours along the last spatial axis in each of `lines` lines, which share most of what they read.
With a `share`, that much of the sum of a block's results goes to `totals`.
#}
{% from "product/blocks.cl" import for_each_block with context %}
{% set vector = result.type(width) %}
{% set last = window.rank - 1 %}
{% set looped = last - (lines > 1) %}
{% set sizes = result.shape[:-2] %}
{% set length, channels = result.shape[-2:] %}
{% set outer = numbered("i", sizes | length) %}
{% set is_packed = target.has_ptx and x.stored_type == "half" and width > 1 and x.view.is_aligned(window.rank + 2, width) %}

{# Whether the place at that distance from the block's first, along an axis of the window, is inside x. #}
{% macro reaches(first, axis, distance, count) -%}
{% set furthest = (ceil_div(result.shape[axis + 2], count) - 1) * count * window.strides[axis] - window.before[axis] %}
{% set is_sure = window.before[axis] <= distance < x.shape[axis + 2] - furthest %}
{{ "true" if is_sure else "(uint)(%s + %d) < %d" % (first, distance, x.shape[axis + 2]) }}
{%- endmacro %}

{{ for_each_block(sizes[:-1] + (ceil_div(sizes[-1], lines),), ceil_div(length, pixels), channels) }}
    const int left = block * {{ pixels }}, top = {{ outer[-1] }} * {{ lines }};
    const int first_column = left * {{ window.strides[last] }} - {{ window.before[last] }};
{% if lines > 1 %}
    {# Not const, or clang would warn of the constant bounds checks of a single block. #}
    int at{{ looped }} = top * {{ window.strides[looped] }} - {{ window.before[looped] }};
{% endif %}
{% for line in range(lines) %}
    {{ vector }} {{ numbered("sum%d_" % line, pixels) | join(" = 0, ") }} = 0;
{% endfor %}
{% for axis in range(looped) %}
    #pragma unroll{{ "" if prod(window.size) * width * lines <= 100 else " 1" }}
    for (int tap{{ axis }} = 0; tap{{ axis }} < {{ window.size[axis] }}; tap{{ axis }}++)
{% endfor %}
    {
        bool is_inside = true;
{% for axis in range(looped) %}
        const int at{{ axis }} = i{{ axis + 2 }} * {{ window.strides[axis] }} - {{ window.before[axis] }}
            + tap{{ axis }} * {{ window.dilations[axis] }};
        is_inside &= (uint)at{{ axis }} < {{ x.shape[axis + 2] }};
{% endfor %}
        global const {{ x.stored_type }} *const corner = x + ({{ x.at(outer[:2] + numbered("at", last) + ["first_column", "channel"]) }});
        global const {{ weights.stored_type }} *const taps = weights + channel + ({{ weights.at(["i0"] + numbered("tap", looped)) }});
{% for down, line_uses in rows.items() | sort %}
{% for line, row in line_uses if line == 0 %}
{% for tap in range(window.size[last]) %}
        const {{ vector }} weight{{ row }}_{{ tap }} =
            {{ weights.load_at("taps + %d" % (row * weights.strides[-3] + tap * weights.strides[-2]), width) }};
{% endfor %}
{% endfor %}
{% for across, uses in columns.items() | sort %}
{% set from = "corner + (%s)" % x.at({(-3,): down, (-2,): across}) %}
        {
            const bool is_read = is_inside && {{ reaches("first_column", last, across, pixels) }}
                && {{ reaches("at%d" % looped, looped, down, lines) if lines > 1 else "true" }};
{% if is_packed %}
            {% set words = "uint" ~ (width // 2 if width > 2 else "") %}
            {{ words }} pairs = 0;
            if (is_read) pairs = *(global const {{ words }} *)({{ from }});
            const {{ vector }} seen = unpack_halves{{ width }}(pairs);
{% else %}
            {{ vector }} seen = 0;
            if (is_read) seen = convert_{{ vector }}({{ x.load_at(from, width) }}) - {{ zero_point }};
{% endif %}
{% for line, row in line_uses %}
            {% for pixel, tap in uses %}sum{{ line }}_{{ pixel }} += seen * weight{{ row }}_{{ tap }}; {% endfor %}

{% endfor %}
        }
{% endfor %}
{% endfor %}
    }
{% if share %}
    {{ vector }} total = 0;
{% endif %}
{% for line in range(lines) %}
{% set index = outer[:-1] + ["top + %d" % line, "left + p", "channel"] %}
    if ({{ "top + %d < %d" % (line, sizes[-1]) if sizes[-1] % lines else "true" }}) {
        const {{ vector }} sums[] = { {{ numbered("sum%d_" % line, pixels) | join(", ") }} };
        #pragma unroll
        for (int p = 0; p < {{ pixels }}; p++) {
            {{ vector }} value = sums[p];
            if ({{ "left + p < %d" % length if length % pixels else "true" }}) {
{% if share %}
                {{ result.finish("value", index, width) }}
                {{ y.store("value", index, width) }}
                total += value;
{% else %}
                {{ result.store("value", index, width) }}
{% endif %}
            }
        }
    }
{% endfor %}
{% if share %}
    total *= {{ literal(share, result.dtype) }};
    {{ totals.store("total", outer + ["block", "channel"], width) }}
{% endif %}
}
