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
                $this->expectedPost = (int) $id;
                $this->read($type, (int) $id, \is_scalar($key) ? (string) $key : '');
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
