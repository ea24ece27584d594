#define TK_KERNELS "../instantiate.h"
#include "isa/baseline.h"
