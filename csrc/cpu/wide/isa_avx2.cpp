#define TK_KERNELS "../wide/instantiate.h"
#include "../isa/avx2.h"
