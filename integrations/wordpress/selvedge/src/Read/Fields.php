<?php

declare(strict_types=1);

namespace Selvedge\Read;

/**
 * Notes the fields of posts, terms and users that are read.
 */
final class Fields
{
    /** Its names are a type, an id and a key, with spaces. An empty key stands for all fields. */
    public const FIELD = 'field';
    /** Its names are a type and a key. */
    public const LISTED = 'listed-field';

    public const TYPES = ['post', 'term', 'user'];

    /** The post whose fields WordPress is about to take from its cache. */
    public int $expectedPost = 0;
    private Page $page;

    public function __construct(Page $page)
    {
        $this->page = $page;
        foreach (self::TYPES as $type) {
            add_filter("get_{$type}_metadata", function ($value, $id = 0, $key = '') use ($type) {
                // A shop's page comes here very often, so this does what `read` does without the call.
                $id = $this->expectedPost = (int) $id;
                $kind = $type === 'user' ? self::FIELD : $this->page->prefix . self::FIELD;
                $this->page->read($kind, \is_scalar($key) ? "$type $id $key" : "$type $id ");
                return $value;
            }, PHP_INT_MAX, 5);
        }
    }

    public function read(string $type, int $id, string $key): void
    {
        $this->page->read(self::kind($type, $this->page->prefix), "$type $id $key");
    }

    /** The sites of a network share their users. */
    public static function kind(string $type, string $sitesPrefix): string
    {
        return $type === 'user' ? self::FIELD : $sitesPrefix . self::FIELD;
    }
}
