{# Colour, rotation, crop, resize, padding and normalisation for a batch of rows of any sizes.
   A work-item makes `lanes` neighbouring pixels in each of `lines` lines. The structs mirror sampling.py. #}
{% set n = lanes if lanes > 1 else "" %}
{% macro each_lane(type, load) -%}
    ({{ type }}{{ n }})({% for lane in range(lanes) %}{{ load }}(p + at[{{ lane }}]){{ ", " if not loop.last }}{% endfor %})
{%- endmacro %}
typedef float{{ n }} floats;
typedef int{{ n }} ints;
#define TO_FLOATS convert_float{{ n }}
#define TO_INTS convert_int{{ n }}
{% if lanes > 1 %}
#define STORE(value, to) vstore{{ n }}(value, 0, to)
{% include "prefetch.cl" %}
{% else %}
#define STORE(value, to) (*(to) = (value))
{% endif %}

typedef struct {
    int begin, end;
    float origin, step, shear, low, high;
    int strides[3], shifts[3], counts[3];
} Axis;

typedef struct {
    Axis x, y;
    int offsets[3];
    int sample_bytes;
    float colour[3][4];
    float pad[3], gain[3], bias[3];
} Sampling;

typedef struct {
    ulong start;  // of the picture, in `pixels`
    uint index;  // in the batch
    Sampling sampling;
} Row;

typedef struct __attribute__((packed)) { ushort value; } Unaligned;
#define BYTE(p) (*(p))
#define WORD(p) (((__global const Unaligned*)(p))->value)
#define LERP(a, b, weight) ((a) + ((b) - (a)) * (weight))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))

#define POSITION(F, axis, index) LEAST(MOST(axis.origin + convert_##F(index) * axis.step, (F)axis.low), (F)axis.high)

// One component along one stored line: the samples at `at`, and those `next` bytes on.
inline __attribute__((always_inline))
void load_pairs(__global const uchar* p, const uint* at, int next, int sample_bytes, ints* first, ints* second) {
    if (sample_bytes == 2) {
        *first = TO_INTS({{ each_lane("ushort", "WORD") }});
        p += next;
        *second = TO_INTS({{ each_lane("ushort", "WORD") }});
{% if lanes > 1 %}
    } else if (next == 1) {  // upright planar 8-bit video: one load brings both samples
        ints both = TO_INTS({{ each_lane("ushort", "WORD") }});
        *first = both & 255;
        *second = both >> 8;
{% endif %}
    } else {
        *first = TO_INTS({{ each_lane("uchar", "BYTE") }});
        p += next;
        *second = TO_INTS({{ each_lane("uchar", "BYTE") }});
    }
}

// A stored pixel becomes 8-bit colour before it is resized, as it does in any script.
inline __attribute__((always_inline))
floats level(__global const float* mix, const floats* samples) {
    floats exact = mix[3] + mix[0] * samples[0] + mix[1] * samples[1] + mix[2] * samples[2];
    exact = MOST(exact, (floats)0.0f);
    return (LEAST(exact, (floats)255.0f) + 0x1p23f) - 0x1p23f;  // PoCL's rint is a call for each lane
}

inline __attribute__((always_inline))
void store_pixels(__global {{ type }}* row, const floats* values, int x, int y, int width, int height) {
{% set convert = "" if type in ("float", "half") else "convert_" ~ type ~ n ~ "_sat_rte" %}
{% if lanes > 1 and type != "half" and not channels_last %}
    if (x + {{ lanes }} <= width) {
    {% for c in range(channels) %}
        PREFETCH(row + ({{ c }} * height + y) * width + x + {{ 2 * lanes }});
        STORE({{ convert }}(values[{{ c }}]), row + ({{ c }} * height + y) * width + x);
    {% endfor %}
        return;
    }
{% endif %}
    {{ "float" if type == "half" else type }} lanes[{{ channels }}][{{ lanes }}];
{% for c in range(channels) %}
    STORE({{ convert }}(values[{{ c }}]), lanes[{{ c }}]);
{% endfor %}
    for (int lane = 0; lane < LEAST({{ lanes }}, width - x); lane++) {
{% for c in range(channels) %}
    {% set at = "(y * width + x + lane) * %d + %d" % (channels, c) if channels_last else "(%d * height + y) * width + x + lane" % c %}
    {% if type == "half" %}
        vstore_half(lanes[{{ c }}][lane], {{ at }}, row);
    {% else %}
        row[{{ at }}] = lanes[{{ c }}][lane];
    {% endif %}
{% endfor %}
    }
}

{% if is_warped %}
// Adds one stored pixel's share. All around the picture lies padding.
inline __attribute__((always_inline))
void add_pixel(__global const uchar* pixels, __global const Sampling* s, int column, int line, float weight,
               float* values) {
    const bool is_inside = column >= s->x.low && column <= s->x.high && line >= s->y.low && line <= s->y.high;
    float samples[3] = {0.0f, 0.0f, 0.0f};
    if (is_inside) {
{% for c in range(3) %}
        __global const uchar* p{{ c }} = pixels + s->offsets[{{ c }}]
            + (column >> s->x.shifts[{{ c }}]) * s->x.strides[{{ c }}] + (line >> s->y.shifts[{{ c }}]) * s->y.strides[{{ c }}];
        samples[{{ c }}] = s->sample_bytes == 2 ? WORD(p{{ c }}) : BYTE(p{{ c }});
{% endfor %}
    }
{% for c in range(channels) %}
    values[{{ c }}] += weight * (is_inside ? level(s->colour[{{ c }}], samples) : s->pad[{{ c }}]);
{% endfor %}
}

// Counted from 2 pixels before the picture, so that it is positive and a cast rounds it down.
#define WARPED(axis, i, j) LEAST(MOST(axis.origin + i * axis.step + j * axis.shear + 2.0f, 0.0f), axis.high + 3.0f)
{% endif %}

__kernel void preprocess(__global const uchar* restrict pixels, __global const Row* restrict rows,
                         __global {{ type }}* restrict input, int first_row, int width, int height) {
    const int x = get_global_id(0) * {{ lanes }}, top = get_global_id(1) * {{ lines }};
    if (x >= width || top >= height) return;
    __global const Row* row = rows + first_row + get_global_id(2);
    __global const Sampling* s = &row->sampling;
    pixels += row->start;
    input += (size_t)row->index * width * height * {{ channels }};

{% if is_warped %}
    for (int y = top; y < LEAST(top + {{ lines }}, height); y++) {
        const float along = WARPED(s->x, x, y), place = WARPED(s->y, y, x);
        const float across = along - (int)along, down = place - (int)place;
        float values[{{ channels }}] = { {{ (["0.0f"] * channels) | join(", ") }} };
{% for below in (0, 1) %}{% for right in (0, 1) %}
        add_pixel(pixels, s, (int)along - {{ 2 - right }}, (int)place - {{ 2 - below }},
                  {{ "across" if right else "(1.0f - across)" }} * {{ "down" if below else "(1.0f - down)" }}, values);
{% endfor %}{% endfor %}
{% else %}
    const ints columns = x + (ints)({{ range(lanes) | join(", ") }});
    const ints shown = columns >= s->x.begin && columns < s->x.end;
    const floats position = POSITION(float{{ n }}, s->x, columns);
    const ints column = TO_INTS(position);
    const floats across = position - TO_FLOATS(column);
    // The pixels at `column` and after it each take one of two neighbouring samples.
    uint at[3][{{ lanes }}];
    ints left_is_second[3], right_is_second[3];
{% for c in range(3) %}
    {
        const ints first = LEAST(column >> s->x.shifts[{{ c }}], (ints)MOST(s->x.counts[{{ c }}] - 2, 0));
        left_is_second[{{ c }}] = column >> s->x.shifts[{{ c }}] > first;
        right_is_second[{{ c }}] = (column + 1) >> s->x.shifts[{{ c }}] > first;
        STORE(as_uint{{ n }}(first * s->x.strides[{{ c }}]), at[{{ c }}]);
    }
{% endfor %}
    floats left[3], right[3];
    int loaded[3] = {-1, -1, -1};  // which line of each component those hold

    for (int y = top; y < LEAST(top + {{ lines }}, height); y++) {
        floats values[{{ channels }}];
{% for c in range(channels) %}
        values[{{ c }}] = s->pad[{{ c }}];
{% endfor %}
        if (y >= s->y.begin && y < s->y.end && x + {{ lanes }} > s->x.begin && x < s->x.end) {
            const float place = POSITION(float, s->y, y), down = place - (int)place;
            floats sums[{{ channels }}] = { {{ (["(floats)0.0f"] * channels) | join(", ") }} };
            #pragma unroll 1
            for (int below = 0; below <= (down > 0.0f); below++) {
                #pragma unroll {{ 1 if lanes > 1 else 3 }}
                for (int c = 0; c < 3; c++) {
                    const int line = ((int)place + below) >> s->y.shifts[c];
                    if (line == loaded[c]) continue;
                    loaded[c] = line;
{% if lanes > 1 %}
                    // A CPU does not foresee reads that go down a strip: fetch for a later strip, and the one below.
                    const int lower = ((int)POSITION(float, s->y, y + {{ lines }}) + below) >> s->y.shifts[c];
                    PREFETCH(pixels + s->offsets[c] + line * s->y.strides[c] + (int)(3 * at[c][{{ lanes - 1 }}] - 2 * at[c][0]));
                    PREFETCH(pixels + s->offsets[c] + lower * s->y.strides[c] + at[c][0]);
{% endif %}
                    ints first, second;
                    load_pairs(pixels + s->offsets[c] + line * s->y.strides[c], at[c],
                               s->x.counts[c] > 1 ? s->x.strides[c] : 0, s->sample_bytes, &first, &second);
                    left[c] = TO_FLOATS(left_is_second[c] ? second : first);
                    right[c] = TO_FLOATS(right_is_second[c] ? second : first);
                }
{% for c in range(channels) %}
                {
                    const floats start = level(s->colour[{{ c }}], left), end = level(s->colour[{{ c }}], right);
                    sums[{{ c }}] = LERP(sums[{{ c }}], LERP(start, end, across), below ? down : 1.0f);
                }
{% endfor %}
            }
{% for c in range(channels) %}
            values[{{ c }}] = shown ? sums[{{ c }}] : values[{{ c }}];
{% endfor %}
        }
{% endif %}
{% for c in range(channels) %}
        values[{{ c }}] = values[{{ c }}] * s->gain[{{ c }}] + s->bias[{{ c }}];
{% endfor %}
        store_pixels(input, values, x, y, width, height);
    }
}
