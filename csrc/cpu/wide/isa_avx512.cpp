#define TK_KERNELS "../wide/instantiate.h"
#include "../isa/avx512.h"
