#define TK_KERNELS "../instantiate.h"
#include "isa/avx512.h"
