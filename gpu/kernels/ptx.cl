{# Instructions of NVIDIA's tensor cores, for each generation. Import them with context. #}

{# Loads 8 x 8 blocks of halves from local memory, one into each variable. Each lane names one row's address. #}
{% macro load_matrices(variables, address, transposed=false) %}
{% set count = variables | length %}
asm volatile("ldmatrix.sync.aligned.m8n8.x{{ count }}{{ '.trans' if transposed }}.shared.b16 { {{ numbered('%', count) | join(', ') }} }, [%{{ count }}];"
    : {% for each in variables %}"=r"({{ each }}){{ ", " if not loop.last }}{% endfor %} : "r"({{ address }}) : "memory");
{% endmacro %}

{# Adds a [16, 16] times b [16, 8] to the sums: lists of 4, 2 and 4 variables. Turing takes it in two halves. #}
{% macro multiply_add(sums, a, b) %}
{% set changed %}{% for each in sums %}"+f"({{ each }}){{ ", " if not loop.last }}{% endfor %}{% endset %}
{% if target.family == "mma75" %}
{% for half in range(2) %}
asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 { %0, %1, %2, %3 }, { %4, %5 }, { %6 }, { %0, %1, %2, %3 };"
    : {{ changed }} : "r"({{ a[2 * half] }}), "r"({{ a[2 * half + 1] }}), "r"({{ b[half] }}));
{% endfor %}
{% else %}
asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
    "{ %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
    : {{ changed }} : {% for each in a + b %}"r"({{ each }}){{ ", " if not loop.last }}{% endfor %});
{% endif %}
{% endmacro %}

{# An instruction that only sm_90a has. It takes values in the manner of inline assembly, and gives none. #}
{% macro hopper(instruction, inputs="") %}
asm volatile("{{ HOPPER_ONLY }}{{ instruction }};" :: {{ inputs }} : "memory");
{% endmacro %}

{# wgmma's descriptor: an address in units of 16 bytes, 1024 bytes between groups of 8 rows, and the swizzle. #}
{% macro matrix(address) %}(0x4000004000010000UL | (({{ address }}) & 0x3ffff) >> 4){% endmacro %}

{#
Four warps start adding a [64, 16] times b [16, n] to the sums, or with `starts` writing it there. `a` is a
descriptor or 4 variables. `b` is a descriptor of n lines of 16, or with `transposed` of 16 lines of n.
#}
{% macro start_multiplying(sums, a, b, starts=false, transposed=false) %}
{% set count, in_registers = sums | length, a is not string %}
{% set places = numbered("%", count + 5) %}
asm volatile("{{ HOPPER_ONLY }}wgmma.mma_async.sync.aligned.m64n{{ 2 * count }}k16.f32.f16.f16 "
    "{ {{ places[:count] | join(', ') }} }, "
    "{{ '{ %s }' % places[count + 1:] | join(', ') if in_registers else places[count + 1] }}, {{ places[count] }}, "
    "{{ 0 if starts else 1 }}, 1, 1, {{ '0, ' if not in_registers }}{{ 1 if transposed else 0 }};"
    : {% for each in sums %}"{{ '=' if starts else '+' }}f"({{ each }}){{ ", " if not loop.last }}{% endfor %}

    : "l"({{ b }}), {% for each in (a if in_registers else [a]) %}"{{ 'r' if in_registers else 'l' }}"({{ each }}){{ ", " if not loop.last }}{% endfor %});
{% endmacro %}

{# Waits for every wgmma. The compiler does not know that the sums change until then. #}
{% macro finish_multiplying(sums) %}
{{ hopper("wgmma.wait_group.sync.aligned 0") }}
{{ settle(sums) }}
{% endmacro %}

{# Keeps the compiler from moving work on these variables across this place. #}
{% macro settle(variables, type="f") %}
asm volatile("" : {% for each in variables %}"+{{ type }}"({{ each }}){{ ", " if not loop.last }}{% endfor %});
{% endmacro %}
