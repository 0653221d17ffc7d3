"""Names that the databases define."""

import re

CATALOGS = frozenset(
    """
    sqlite_master sqlite_schema sqlite_temp_master sqlite_temp_schema json_each json_tree
    pg_am pg_attrdef pg_attribute pg_class pg_collation pg_constraint pg_description pg_enum
    pg_extension pg_index pg_indexes pg_namespace pg_range pg_tables pg_type pg_views
    """.split()  # noqa: SIM905
)
ABOUT_EARLIER_WRITES = frozenset(
    ("last_insert_rowid", "changes", "total_changes", "lastval", "currval")
)

# PostgreSQL's functions that use no table, and the words and types that are written like a call.
_FUNCTIONS = frozenset(
    """
    abs acos age all and any array ascii asin atan atan2 avg bit bit_and bit_length bit_or bit_xor
    bool_and bool_or btrim cardinality case cast cbrt ceil ceiling char char_length character
    character_length chr clock_timestamp coalesce col_description concat concat_ws convert
    convert_from convert_to corr cos cosh cot count covar_pop covar_samp cube cume_dist
    current_database current_date current_schema current_schemas current_setting current_time
    current_timestamp currval date date_bin date_part date_trunc daterange decimal decode degrees
    dense_rank div encode every exists exp extract factorial family filter first_value floor format
    format_type gcd gen_random_uuid generate_series generate_subscripts greatest grouping host
    ilike initcap insert
    int4range int8range interval isempty isfinite justify_days justify_hours
    justify_interval lag last_value lastval lcm lead least left length like ln localtime
    localtimestamp log log10 lower lpad ltrim make_date make_interval make_time make_timestamp
    make_timestamptz masklen max md5 min mod mode nextval not now nth_value ntile nullif
    num_nonnulls collate
    num_nulls numeric numrange obj_description octet_length or overlay percent_rank percentile_cont
    percentile_disc pg_backend_pid pg_is_in_recovery pg_notify pg_sleep pg_table_is_visible
    pg_type_is_visible pg_typeof phraseto_tsquery pi plainto_tsquery point position pow power
    quote_ident quote_literal quote_nullable radians random rank repeat replace reverse right rollup
    round row row_number row_to_json rpad rtrim scale set_config setweight sha224 sha256 sha384
    sha512 sign similarity sin sinh some split_part sqrt starts_with statement_timestamp stddev
    stddev_pop stddev_samp string_agg string_to_array strpos substr substring sum tan tanh time
    timeofday timestamp timestamptz timezone to_ascii to_char to_date to_hex to_json to_jsonb
    to_number to_regclass to_regtype to_timestamp to_tsquery to_tsvector transaction_timestamp
    translate trim trunc ts_headline ts_rank ts_rank_cd tsrange tstzrange txid_current unaccent
    unnest upper uuid_generate_v4 uuidv4 uuidv7 values var_pop var_samp varchar variance version
    websearch_to_tsquery width_bucket
    """.split()  # noqa: SIM905
)
_FAMILIES = re.compile(
    r"array_(agg|append|cat|dims|fill|length|lower|ndims|positions?|prepend|remove|replace|upper"
    r"|to_json|to_string)"
    r"|jsonb?_(agg|array_elements|array_length|build_array|build_object|each|extract_path|insert"
    r"|object|object_agg|object_keys|path_exists|path_match|path_query(_array|_first)?|pretty|set"
    r"|populate_record(set)?|strip_nulls|to_record(set)?|typeof)(_text)?"
    r"|regexp_(count|instr|like|match|matches|replace|split_to_array|split_to_table|substr)"
    r"|regr_(avg[xy]|count|intercept|r2|slope|sxx|sxy|syy)"
    r"|pg_(try_)?advisory_\w+|pg_get_(constraintdef|expr|indexdef|serial_sequence|viewdef)"
)


def is_function(name: str) -> bool:
    return name in _FUNCTIONS or bool(_FAMILIES.fullmatch(name))
