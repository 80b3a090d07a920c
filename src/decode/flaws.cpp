#include "tdeoutput/decode/flaws.hpp"

namespace tde::decode {

void raise_flaw(Flaw flaw, const char* subject, XLogRecPtr lsn)
{
    ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
            errmsg("the %s at %X/%X is malformed", subject, LSN_FORMAT_ARGS(lsn)),
            errdetail("%s", flaw));
    pg_unreachable();
}

} // namespace tde::decode
