{#
x is [frames, batch, *spatial, channels], and the weights are [frames, *window, channels].
A block is `pixels` neighbours along the last spatial axis, which share most of what they read.
#}
{% from "product/blocks.cl" import for_each_block with context %}
{% set vector = result.type(width) %}
{% set last = window.rank - 1 %}
{% set sizes = result.shape[:-2] %}
{% set length, channels = result.shape[-2:] %}
{% set outer = numbered("i", sizes | length) %}
{{ for_each_block(sizes, ceil_div(length, pixels), channels) }}
    const int left = block * {{ pixels }};
    {{ vector }} {% for p in range(pixels) %}sum{{ p }} = 0{{ ", " if not loop.last }}{% endfor %};
{% for axis in range(last) %}
    #pragma unroll{{ "" if prod(window.size) <= 9 and not target.is_cpu else " 1" }}
    for (int tap{{ axis }} = 0; tap{{ axis }} < {{ window.size[axis] }}; tap{{ axis }}++)
{% endfor %}
    {
        bool is_inside = true;
{% for axis in range(last) %}
        const int at{{ axis }} = i{{ axis + 2 }} * {{ window.strides[axis] }} - {{ window.before[axis] }}
            + tap{{ axis }} * {{ window.dilations[axis] }};
        is_inside &= (uint)at{{ axis }} < {{ x.shape[axis + 2] }};
{% endfor %}
{% for tap in range(window.size[last]) %}
        const {{ vector }} weight{{ tap }} = {{ weights.load(["i0"] + numbered("tap", last) + [tap, "channel"], width) }};
{% endfor %}
{% for distance, uses in columns.items() %}
        {
            const int at = left * {{ window.strides[last] }} + {{ distance - window.before[last] }};
            {{ vector }} seen = 0;
            if (is_inside && (uint)at < {{ x.shape[-2] }}) {
                seen = convert_{{ vector }}({{ x.load(outer[:2] + numbered("at", last) + ["at", "channel"], width) }})
                    - {{ zero_point }};
            }
            {% for pixel, tap in uses %}sum{{ pixel }} += seen * weight{{ tap }}; {% endfor %}

        }
{% endfor %}
    }
    const {{ vector }} sums[] = { {{ numbered("sum", pixels) | join(", ") }} };
    #pragma unroll
    for (int p = 0; p < {{ pixels }}; p++) {
        const {{ vector }} value = sums[p];
        if ({{ "left + p < %d" % length if length % pixels else "true" }}) {
            {{ result.store("value", outer + ["left + p", "channel"], width) }}
        }
    }
}
