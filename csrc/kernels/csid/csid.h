// The CSID kernels, under the names that the registry lists.
#pragma once

#include "normal.h"
#include "products.h"
#include "refresh.h"
#include "solve.h"

namespace tk {

using CsidProducts = csid::Products;
using CsidProductsBackward = csid::ProductsBackward;
using CsidSumPartials = csid::SumPartials;
using CsidRefresh = csid::Refresh;
using CsidNormal = csid::Normal;
using CsidSolve = csid::Solve;

}  // namespace tk
