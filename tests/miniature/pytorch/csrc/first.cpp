#include "unguarded.h"

extern "C" int first() { return Unguarded{1}.value; }
