package fields

import "strconv"

// Flag returns a boolean as a field's value. It is empty if the boolean is not set.
func Flag(value *bool) string {
	if value == nil {
		return ""
	}
	return strconv.FormatBool(*value)
}

// Number returns a number as a field's value. It is empty for zero, which stands for a number that is not set.
func Number[N int32 | int64](value N) string {
	if value == 0 {
		return ""
	}
	return strconv.FormatInt(int64(value), 10)
}
