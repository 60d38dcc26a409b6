// No include guard, like a few of PyTorch's headers: two files that use it cannot be compiled as one.
struct Unguarded {
  int value;
};
