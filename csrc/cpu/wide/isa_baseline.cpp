#define TK_KERNELS "../wide/instantiate.h"
#include "../isa/baseline.h"
