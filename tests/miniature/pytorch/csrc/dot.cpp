extern "C" float sdot_(const int*, const float*, const int*, const float*, const int*);

extern "C" int square_by_blas(int number) {
  const int one = 1;
  const float value = number;
  return sdot_(&one, &value, &one, &value, &one);
}
