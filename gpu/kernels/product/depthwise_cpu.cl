{#
A work-item makes one line along the last spatial axis, `pixels` neighbours at a time, and reads memory in
order. The last block overlaps the one before it, so only the columns that can reach the padding are tested.
#}
{% set vector = result.type(width) %}
{% set last = window.rank - 1 %}
{% set sizes = result.shape[:-2] %}
{% set length, channels = result.shape[-2:] %}
{% set outer = numbered("i", sizes | length) %}
{% set stride, before = window.strides[last], window.before[last] %}
{% set converted = "convert_" ~ vector if x.type(width) != vector %}
{% for place in coordinates("get_group_id(0)", sizes) %}
const int i{{ loop.index0 }} = {{ place }};
{% endfor %}
#pragma unroll 1
for (int block = 0; block < {{ length }}; block += {{ pixels }}) {
    const int left = MINIMUM(block, {{ length - pixels }});
    #pragma unroll 1
    for (long channel = 0; channel < {{ channels }}; channel += {{ width }}) {
        {{ vector }} {% for p in range(pixels) %}sum{{ p }} = 0{{ ", " if not loop.last }}{% endfor %};
{% for axis in range(last) %}
{% set size, dilation = x.shape[axis + 2], window.dilations[axis] %}
        const int first{{ axis }} = i{{ axis + 2 }} * {{ window.strides[axis] }} - {{ window.before[axis] }};
        const int end{{ axis }} = MINIMUM({{ window.size[axis] }}, ({{ size + dilation - 1 }} - first{{ axis }}) / {{ dilation }});
        #pragma unroll 1
        for (int tap{{ axis }} = MAXIMUM(0, ({{ dilation - 1 }} - first{{ axis }}) / {{ dilation }}); tap{{ axis }} < end{{ axis }}; tap{{ axis }}++) {
            const int at{{ axis }} = first{{ axis }} + tap{{ axis }} * {{ dilation }};
{% endfor %}
            global const {{ x.stored_type }} *const line = x + channel * {{ x.strides[-1] }}
                + ({{ x.at(outer[:2] + numbered("at", last) + ["left * %d" % stride]) }});
            global const {{ weights.stored_type }} *const taps = weights + channel + ({{ weights.at(["i0"] + numbered("tap", last)) }});
{% for tap in range(window.size[last]) %}
            const {{ vector }} weight{{ tap }} = {{ weights.load_at("taps + %d" % (tap * weights.strides[-2]), width) }};
{% endfor %}
{% for distance, uses in columns.items() | sort %}
{% set is_safe = before <= distance < x.shape[-2] + before - (length - pixels) * stride %}
            {{ "if ((uint)(left * %d + %d) < %d)" % (stride, distance - before, x.shape[-2]) if not is_safe }} {
                const {{ vector }} seen = {{ converted }}({{ x.load_at("line + (%s)" % x.at({(-2,): distance - before}), width) }}) - {{ zero_point }};
                {% for pixel, tap in uses %}sum{{ pixel }} += seen * weight{{ tap }}; {% endfor %}

            }
{% endfor %}
        {{ "}" * last }}
        const {{ vector }} sums[] = { {{ numbered("sum", pixels) | join(", ") }} };
        #pragma unroll{{ " 1" if result.steps | length > 3 }}
        for (int p = 0; p < {{ pixels }}; p++) {
            const {{ vector }} value = sums[p];
            {{ result.store("value", outer + ["left + p", "channel"], width) }}
        }
    }
}
