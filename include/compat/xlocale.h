// conda-forge's PostgreSQL 18 headers include this file, which glibc has merged into locale.h.
// The folder is searched last, so a system that has its own keeps it.
#include <locale.h>
