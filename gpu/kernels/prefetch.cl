// PoCL's own prefetch does nothing. This one may point anywhere.
#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH(pointer) __builtin_prefetch((const void *)(size_t)(pointer), 0, 2)
#else
#define PREFETCH(pointer)
#endif
