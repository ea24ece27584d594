#define TK_KERNELS "../instantiate.h"
#include "isa/avx2.h"
