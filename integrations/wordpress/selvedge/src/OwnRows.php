<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * The plugin's own rows in the first site's options table. They are read and written by SQL, since an object
 * cache could give an old copy, and they are never autoloaded.
 */
final class OwnRows
{
    /**
     * @param string[] $names Of letters, digits and underscores.
     * @return array<string, string> The values of those that exist.
     */
    public static function get(array $names): array
    {
        global $wpdb;
        $list = self::quoted($names);
        $sql = "SELECT option_name, option_value FROM {$wpdb->base_prefix}options WHERE option_name IN ($list)";
        return array_column((array) $wpdb->get_results($sql, ARRAY_N), 1, 0);
    }

    /** @param array<string, string> $values */
    public static function put(array $values): void
    {
        global $wpdb;
        $rows = [];
        foreach ($values as $name => $value) {
            $rows[] = $wpdb->prepare("(%s, %s, 'no')", $name, $value);
        }
        // The site's code may yet ask for the id of its own last row.
        $insertId = $wpdb->insert_id;
        $wpdb->query(
            "INSERT INTO {$wpdb->base_prefix}options (option_name, option_value, autoload) VALUES "
                . implode(', ', $rows) . ' ON DUPLICATE KEY UPDATE option_value = VALUES(option_value)'
        );
        $wpdb->insert_id = $insertId;
    }

    public static function delete(string ...$names): void
    {
        global $wpdb;
        $wpdb->query("DELETE FROM {$wpdb->base_prefix}options WHERE option_name IN (" . self::quoted($names) . ')');
    }

    /** @param string[] $names */
    private static function quoted(array $names): string
    {
        return "'" . implode("','", (array) preg_grep('/^\w+\z/', $names)) . "'";
    }
}
