// Refuses tools that are too old, before their own errors bury the cause. docs/install.md has the
// same versions.

#include <curl/curlver.h>
#include <nlohmann/json.hpp>
#include <openssl/opensslv.h>

#if !defined(__clang__) && __GNUC__ < 11
#error "tdeoutput needs GCC 11 or later"
#endif

#if defined(__clang__) && __clang_major__ < 16
#error "tdeoutput needs Clang 16 or later"
#endif

#if OPENSSL_VERSION_MAJOR < 3
#error "tdeoutput needs OpenSSL 3.0 or later"
#endif

#if LIBCURL_VERSION_NUM < 0x074c00
#error "tdeoutput needs libcurl 7.76 or later"
#endif

#if NLOHMANN_JSON_VERSION_MAJOR * 100 + NLOHMANN_JSON_VERSION_MINOR < 310
#error "tdeoutput needs nlohmann/json 3.10 or later"
#endif

#if __SIZEOF_POINTER__ != 8
#error "tdeoutput needs a 64-bit system"
#endif
