#include "outer.h"

extern "C" int answer() { return OUTER + INNER; }
