{# What every kernel of a program may use. #}
#define INLINE static inline __attribute__((always_inline))
// Clang splits vectors of 512 bits in two, in any function that does not pass one to another.
#ifdef __AVX512F__
#define OUTLINED static __attribute__((noinline, min_vector_width(512)))
#else
#define OUTLINED static __attribute__((noinline))
#endif
#define REQUIRED_GROUP(size) __attribute__((reqd_work_group_size(size, 1, 1)))
#define USUAL_GROUP(size) {{ "" if target.has_ptx else "REQUIRED_GROUP(size)" }}

// Where the grid has more axes, the second starts at the number of frames, and the third at 1 to go backwards.
INLINE int grid_start(const int axis) { return get_global_id(axis); }
#define FRAME_COUNT grid_start(1)
#define IN_ORDER(number, count) (grid_start(2) ? (count) - 1 - (number) : (number))

// Only a step of a merged launch can start before its inputs are ready.
#define AWAIT_INPUTS

// Unlike fmax and fmin, these pass NaN on.
#define MAXIMUM(a, b) (((a) < (b) || (b) != (b)) ? (b) : (a))
#define MINIMUM(a, b) (((b) < (a) || (b) != (b)) ? (b) : (a))

// Dividing the lowest integer by -1 traps on a CPU, as does dividing by 0.
#define IS_MINUS_ONE(b) ((b) < 0 && (b) == -1)
#define REMAINDER(a, b) (((b) == 0 || IS_MINUS_ONE(b)) ? 0 : (a) % (b))
#define WITH_SIGN_OF(rest, b) (((rest) != 0 && ((rest) < 0) != ((b) < 0)) ? (rest) + (b) : (rest))

{% include "prefetch.cl" %}

{% for width in (1, 2, 4, 8, 16) %}
{% set n = width if width > 1 else "" %}
{% if target.is_cpu %}
// PoCL's own exp and rint are calls that split a vector into lanes.
INLINE float{{ n }} round_to_even{{ width }}(const float{{ n }} x) {
    const float{{ n }} size = as_float{{ n }}(as_int{{ n }}(x) & 0x7fffffff);
    const float{{ n }} whole = size < 0x1p23f ? (size + 0x1p23f) - 0x1p23f : size;
    return as_float{{ n }}(as_int{{ n }}(whole) | (as_int{{ n }}(x) ^ as_int{{ n }}(size)));
}

// 2^(x * scale), for a power from -127, which gives 0, to 127.
INLINE float{{ n }} power_of_two{{ width }}(const float{{ n }} x, const float scale) {
    const float{{ n }} biased = x * scale + (0x1.8p23f + 127.0f);  // the low bits now hold the exponent
    const float{{ n }} f = x * scale + ((0x1.8p23f + 127.0f) - biased);
    const float{{ n }} square = f * f;  // terms are paired, as the core would wait for a longer chain
    const float{{ n }} series = (1.0f + f * 0.693146978f)
        + square * ((0.240222421f + f * 0.055507337f) + square * (0.009671513f + f * 0.001326473f));
    return series * as_float{{ n }}(as_uint{{ n }}(biased) << 23);
}

// For x up to 0. Within 1e-5 of exp(x), or 0 below 1e-38.
INLINE float{{ n }} quick_exp{{ width }}(const float{{ n }} x) {
    return power_of_two{{ width }}(x < -88.0f ? (float{{ n }})(-88.0f) : x, M_LOG2E_F);
}

// 2^f is within 1e-6 of (even + f) / (even - f), and that division is merged with the sigmoid's own.
INLINE float{{ n }} sigmoid{{ width }}(float{{ n }} x) {
    x = x > 88.0f ? (float{{ n }})(88.0f) : x;
    x = x < -88.0f ? (float{{ n }})(-88.0f) : x;
    const float{{ n }} biased = x * -M_LOG2E_F + (0x1.8p23f + 127.0f);
    const float{{ n }} f = x * -M_LOG2E_F + ((0x1.8p23f + 127.0f) - biased);
    const float{{ n }} even = 2.88540797f + f * f * 0.115236902f;
    return (even - f) / ((even + f) * as_float{{ n }}(as_uint{{ n }}(biased) << 23) + (even - f));
}
{% else %}
#define round_to_even{{ width }} rint
#define quick_exp{{ width }}(x) power_of_two{{ width }}((x) * M_LOG2E_F)
#define sigmoid{{ width }}(x) reciprocal{{ width }}(1.0f + quick_exp{{ width }}(-(x)))
{# NVIDIA's own spend three more instructions on denormals. #}
{% for name, built_in, instruction in (("reciprocal", "native_recip", "rcp"), ("power_of_two", "native_exp2", "ex2")) %}
{% if not target.has_ptx %}
#define {{ name }}{{ width }} {{ built_in }}
{% elif width == 1 %}
INLINE float {{ name }}1(float x) {
    asm("{{ instruction }}.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
{% else %}
INLINE float{{ n }} {{ name }}{{ n }}(const float{{ n }} x) { return (float{{ n }})({{ name }}{{ n // 2 }}(x.lo), {{ name }}{{ n // 2 }}(x.hi)); }
{% endif %}
{% endfor %}
{% endif %}

// Within 1e-6, and far less for results near 0. The polynomial is fitted to the logarithm of the normal distribution's tail.
INLINE float{{ n }} gelu{{ width }}(const float{{ n }} x) {
    const float{{ n }} size = {{ "as_float%s(as_int%s(x) & 0x7fffffff)" % (n, n) if target.is_cpu else "fabs(x)" }};
    const float{{ n }} t = {{ "size < 6.0f ? size : (float%s)(6.0f)" % n if target.is_cpu else "fmin(size, 6.0f)" }};
    const float{{ n }} power = -1.0f + t * (-1.15115489f + t * (-0.45887293f + t * (-0.0533178132f
        + t * (0.00804249923f + t * (-0.000763656903f + t * 3.3084218e-5f)))));
    return (0.5f * x + 0.5f * size) - t * power_of_two{{ width }}(power{{ ", 1.0f" if target.is_cpu }});
}
{% endfor %}

{% include "product/dots.cl" %}

{% if target.has_ptx %}
// The value of the lane whose number differs from this one's by these bits. All 32 lanes must ask.
INLINE float from_lane(const float value, const int bits) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(bits));
    return other;
}

// The driver's vector loads and stores of halves move two bytes at a time.
INLINE float2 unpack_halves2(const uint pair) {
    float low, high;
    asm("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
        : "=f"(low), "=f"(high) : "r"(pair));
    return (float2)(low, high);
}

INLINE uint pack_halves(const float low, const float high) {
    uint pair;
{% if target.family == "mma75" %}
    asm("{ .reg .f16 l, h; cvt.rn.f16.f32 h, %1; cvt.rn.f16.f32 l, %2; mov.b32 %0, {l, h}; }"
        : "=r"(pair) : "f"(high), "f"(low));
{% else %}
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
{% endif %}
    return pair;
}

{% for width in (2, 4, 8, 16) %}
{% set words = "uint" ~ (width // 2 if width > 2 else "") %}
{% if width > 2 %}
INLINE float{{ width }} unpack_halves{{ width }}(const {{ words }} pairs) {
    return (float{{ width }})(unpack_halves{{ width // 2 }}(pairs.lo), unpack_halves{{ width // 2 }}(pairs.hi));
}
{% endif %}
#define load_halves{{ width }}(from) unpack_halves{{ width }}(*(global const {{ words }} *)(from))

INLINE void store_halves{{ width }}(const float{{ width }} values, global half *to) {
    *(global {{ words }} *)to = ({{ words }})(
    {% for i in range(0, width, 2) %}
        pack_halves(values.s{{ "%x" % i }}, values.s{{ "%x" % (i + 1) }}){{ "," if not loop.last }}
    {% endfor %}
    );
}
{% endfor %}
{% else %}
{% for width in (2, 4, 8, 16) %}
#define load_halves{{ width }}(from) vloada_half{{ width }}(0, from)
#define store_halves{{ width }}(values, to) vstorea_half{{ width }}(values, 0, to)
{% endfor %}
{% endif %}
