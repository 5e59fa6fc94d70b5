{# Integer dot products, by the device's own instructions where it has them. #}
{% if target.is_cpu %}
{% set n = target.vector_width(4) %}
{% set feature = {4: "SSE2", 8: "AVX2", 16: "AVX512BW"}[n] %}
// Each lane holds a pair of shorts. `dot_pairs` multiplies two such pairs, and adds the products.
typedef int __attribute__((may_alias)) aliasing_int;
#if defined(__clang__) && (defined(__{{ feature }}__) || defined(__aarch64__))
typedef char __attribute__((ext_vector_type({{ 2 * n }}), aligned(1))) paired_chars;
typedef short __attribute__((ext_vector_type({{ 2 * n }}))) paired_shorts;
#define load_pairs(from) as_int{{ n }}(__builtin_convertvector(*(global const paired_chars *)(from), paired_shorts))
#define PAIRS(a) __builtin_astype(a, paired_shorts)
#ifdef __aarch64__
#define WIDE(a) __builtin_convertvector(a, int{{ n }})
#define dot_pairs(a, b) (WIDE(PAIRS(a).even) * WIDE(PAIRS(b).even) + WIDE(PAIRS(a).odd) * WIDE(PAIRS(b).odd))
#else
#define dot_pairs(a, b) as_int{{ n }}(__builtin_ia32_pmaddwd{{ 32 * n }}(PAIRS(a), PAIRS(b)))
#endif
#else
INLINE int{{ n }} load_pairs(global const char *from) {
    const int{{ n }} both = convert_int{{ n }}(vload{{ n }}(0, (global const short *)from));
    return (both >> 8 << 16) | (both << 24 >> 24 & 0xffff);
}
#define dot_pairs(a, b) (((a) >> 16) * ((b) >> 16) + ((a) << 16 >> 16) * ((b) << 16 >> 16))
#endif
{% else %}
// Each int holds four bytes, those of `b` with a sign. Adds their products to the sum.
{% for type, ptx_type in (("char", "s32"), ("uchar", "u32")) %}
INLINE int dot_{{ type }}s(const int a, const int b, int sum) {
{% if target.has_ptx %}
    asm("dp4a.{{ ptx_type }}.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
{% else %}
    // Compilers know this form, where their device has the instruction.
{% for i in range(4) %}
    sum += as_{{ type }}4(a).s{{ i }} * as_char4(b).s{{ i }};
{% endfor %}
{% endif %}
    return sum;
}
{% endfor %}
{% endif %}
