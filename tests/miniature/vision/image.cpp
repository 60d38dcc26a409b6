#include <cstdio>
#include <jpeglib.h>
#include <png.h>

extern "C" int codecs_work() {
  jpeg_error_mgr errors;
  return jpeg_std_error(&errors) && png_access_version_number() == PNG_LIBPNG_VER;
}
