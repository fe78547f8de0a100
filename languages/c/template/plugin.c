// A Quarterdeck plugin.

#include "quarterdeck.h"

void QD(plugin_describe)(QD(plugin_description_t) *description) {
    *description = (QD(plugin_description_t)){.version = qd_format("0.1.0"), .summary = qd_format("A sample policy")};
}

bool QD(plugin_validate_settings)(qd_string *error) {
    for (json rest = qd_settings(), key, value; json_next(&rest, &key, &value);) {
        if (!json_is(key, "label") || !json_text(value).start) {
            *error = qd_format("the only setting is label, which is text");
            return false;
        }
    }
    return true;
}
