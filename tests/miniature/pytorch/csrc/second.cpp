#include "unguarded.h"

extern "C" int second() { return Unguarded{2}.value; }
