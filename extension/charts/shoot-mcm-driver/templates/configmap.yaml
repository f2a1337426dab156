{{ include "values" (list . (include "image" (list "driver.image" (default dict .Values.driver).image .Chart))) }}
