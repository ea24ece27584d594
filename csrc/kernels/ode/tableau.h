// Explicit Runge-Kutta methods. A new one is a function that returns its tableau, and a line in
// TK_METHODS. order_conditions.h checks the orders that it states.
#pragma once

#include "../platform.h"

// The function's name is the method's name everywhere, and torchdiffeq's where that has one.
// clang-format off
#define TK_METHODS(X) \
  X(euler)            \
  X(midpoint)         \
  X(heun2)            \
  X(classical_rk4)    \
  X(rk4)              \
  X(dopri5)           \
  X(tsit5)
// clang-format on

namespace tk {

constexpr int kMaxSlopes = 7;
constexpr int kDenseDegree = 4;

// Slope i is taken at y + h Σ a[i][j] k[j], and row `stages` of `a` gives the step's end.
// An adaptive method takes one more slope there, which is also the next step's first.
struct Tableau {
  int stages, order;
  int embedded_order;  // of the error estimate and the dense output; 0 if there are none
  double c[kMaxSlopes];
  double a[kMaxSlopes][kMaxSlopes];
  double error[kMaxSlopes];
  double dense[kMaxSlopes][kDenseDegree];  // slope i weighs Σ dense[i][p] θ^(p+1) at fraction θ

  TK_FN constexpr bool adaptive() const { return embedded_order > 0; }
};

namespace methods {

TK_FN constexpr Tableau euler() { return {1, 1, 0, {0}, {{}, {1}}, {}, {}}; }

TK_FN constexpr Tableau midpoint() { return {2, 2, 0, {0, 0.5}, {{}, {0.5}, {0, 1}}, {}, {}}; }

TK_FN constexpr Tableau heun2() { return {2, 2, 0, {0, 1}, {{}, {1}, {0.5, 0.5}}, {}, {}}; }

TK_FN constexpr Tableau classical_rk4() {
  return {4,
          4,
          0,
          {0, 0.5, 0.5, 1},
          {{}, {0.5}, {0, 0.5}, {0, 0, 1}, {1. / 6, 1. / 3, 1. / 3, 1. / 6}},
          {},
          {}};
}

// Kutta's 3/8 rule.
TK_FN constexpr Tableau rk4() {
  return {4,
          4,
          0,
          {0, 1. / 3, 2. / 3, 1},
          {{}, {1. / 3}, {-1. / 3, 1}, {1, -1, 1}, {0.125, 0.375, 0.375, 0.125}},
          {},
          {}};
}

// Dormand and Prince's pair.
TK_FN constexpr Tableau dopri5() {
  return {
      6,
      5,
      4,
      {0, 0.2, 0.3, 0.8, 8. / 9, 1, 1},
      {{},
       {0.2},
       {3. / 40, 9. / 40},
       {44. / 45, -56. / 15, 32. / 9},
       {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
       {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
       {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84}},
      {71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40},
      {{1, -8048581381. / 2820520608, 8663915743. / 2820520608, -12715105075. / 11282082432},
       {},
       {0, 131558114200. / 32700410799, -68118460800. / 10900136933, 87487479700. / 32700410799},
       {0, -1754552775. / 470086768, 14199869525. / 1410260304, -10690763975. / 1880347072},
       {0, 127303824393. / 49829197408, -318862633887. / 49829197408, 701980252875. / 199316789632},
       {0, -282668133. / 205662961, 2019193451. / 616988883, -1453857185. / 822651844},
       {0, 40617522. / 29380423, -110615467. / 29380423, 69997945. / 29380423}}};
}

// Tsitouras's pair.
TK_FN constexpr Tableau tsit5() {
  return {6,
          5,
          4,
          {0, 0.161, 0.327, 0.9, 0.9800255409045097, 1, 1},
          {{},
           {0.161},
           {-0.008480655492356989, 0.335480655492357},
           {2.8971530571054935, -6.359448489975075, 4.3622954328695815},
           {5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525},
           {5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
            -0.028269050394068383},
           {0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
            2.324710524099774}},
          {-0.001780011052225777, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
           0.5823571654525552, -0.45808210592918697, 1. / 66},
          {{1, -2.763706197274826, 2.9132554618219126, -1.0530884977290216},
           {0, 0.1317, -0.2234, 0.1017},
           {0, 3.9302962368947516, -5.941033872131505, 2.490627285651253},
           {0, -12.411077166933676, 30.33818863028232, -16.548102889244902},
           {0, 37.50931341651104, -88.1789048947664, 47.37952196281928},
           {0, -27.896526289197286, 65.09189467479366, -34.87065786149661},
           {0, 1.5, -4, 2.5}}};
}

}  // namespace methods

#define TK_ENUMERATOR(name) name,
enum class Method : int { TK_METHODS(TK_ENUMERATOR) kCount };
#undef TK_ENUMERATOR
constexpr int kMethods = static_cast<int>(Method::kCount);

#define TK_NAME(name) #name,
constexpr const char* kMethodNames[kMethods] = {TK_METHODS(TK_NAME)};
#undef TK_NAME

// A number that is no method's gets no stages. The bindings refuse it.
TK_FN constexpr Tableau tableau(int method) {
#define TK_CASE(name) \
  if (method == static_cast<int>(Method::name)) return methods::name();
  TK_METHODS(TK_CASE)
#undef TK_CASE
  return {};
}

}  // namespace tk
