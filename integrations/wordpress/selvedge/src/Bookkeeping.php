<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * Tells by their names or values the records that plugins keep for themselves: counts of visits, and the times when
 * something was last touched. Code that takes a whole row, or all of a post's fields, gets these with the rest.
 * Only code that names one is taken to show it.
 */
final class Bookkeeping
{
    private const VISITS = '/(?:^|[_-])(?:post|page)?(?:views|visits|hits|impressions'
        . '|(?:views?|visits?|hits?)[_-]?count)(?:[_-]|$)/i';
    private const TOUCHED = '/(?:^|_)(?:(?:updated|modified)_(?:at|on|gmt)'
        . '|(?:last|date)_?(?:updated|modified|seen))$/i';
    private const NOW_SECONDS = 60;

    public static function isField(string $key): bool
    {
        return (bool) preg_match(self::VISITS, $key);
    }

    public static function isColumn(string $column): bool
    {
        return self::isField($column) || preg_match(self::TOUCHED, $column);
    }

    /**
     * Whether a value is a number that has gone up by one, or the present time.
     *
     * @param mixed $old
     * @param mixed $new
     */
    public static function isStep($old, $new, int $now): bool
    {
        $isNext = is_numeric($old) && is_numeric($new) && (float) $new === (float) $old + 1;
        return $isNext || self::isNow($new, $now);
    }

    /**
     * Whether all that differs in an option's new value is the present time, put in once or more.
     *
     * @param mixed $old
     * @param mixed $new
     */
    public static function isTouch($old, $new, int $now): bool
    {
        if (!is_array($new)) {
            return $old === $new || self::isNow($new, $now);
        } elseif (!is_array($old) || array_diff_key($old, $new)) {
            return false;
        }
        foreach ($new as $key => $value) {
            $isNewList = $value && is_array($value) && !isset($old[$key]);
            if (!self::isTouch($isNewList ? [] : $old[$key] ?? null, $value, $now)) {
                return false;
            }
        }
        return array_keys(array_intersect_key($new, $old)) === array_keys($old);
    }

    /** @param mixed $value */
    private static function isNow($value, int $now): bool
    {
        return is_numeric($value) && abs($value - $now) <= self::NOW_SECONDS;
    }
}
