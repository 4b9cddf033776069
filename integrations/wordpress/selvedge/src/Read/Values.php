<?php

declare(strict_types=1);

namespace Selvedge\Read;

/**
 * Notes the options and the fields that are read. Its filters run thousands of times for a page.
 */
final class Values
{
    /** Read before WordPress has looked at the URL, and so by every page. */
    public const COMMON_OPTION = 'common-option';
    public const OPTION = 'option';
    public const NETWORK_OPTION = 'network-option';
    /** Its names are a type, an id and a key, with spaces. An empty key stands for all fields. */
    public const FIELD = 'field';
    /** Its names are a type and a key. */
    public const LISTED_FIELD = 'listed-field';

    /** The post whose fields WordPress is about to take from its cache. */
    public int $expectedPost = 0;
    private Page $page;
    private Transients $transients;
    private string $optionKind = self::COMMON_OPTION;
    /** @var array<string, true> */
    private array $addedOptions = [];

    public function __construct(Page $page, Transients $transients)
    {
        $this->page = $page;
        $this->transients = $transients;
        add_filter('pre_option', [$this, 'option'], PHP_INT_MAX, 3);
        add_action('wp_loaded', function (): void {
            $this->optionKind = self::OPTION;
        }, PHP_INT_MAX);
        foreach (['post', 'term', 'user'] as $type) {
            add_filter("get_{$type}_metadata", function ($value, $id = 0, $key = '') use ($type) {
                $this->expectedPost = (int) $id;
                $this->field($type, (int) $id, \is_scalar($key) ? (string) $key : '');
                return $value;
            }, PHP_INT_MAX, 5);
        }
    }

    /** For a request that renders a page. */
    public function ignoreRewritten(): void
    {
        $ignore = function ($name): void {
            $this->page->ignore($this->page->prefix . self::OPTION, (string) $name);
            $this->page->ignore($this->page->prefix . self::COMMON_OPTION, (string) $name);
            unset($this->addedOptions[$name]);
        };
        add_action('updated_option', $ignore);
        add_action('deleted_option', $ignore);
        add_action('added_option', function ($name): void {
            if ($this->optionKind === self::COMMON_OPTION && !\str_contains((string) $name, '_transient_')) {
                $this->page->ignore($this->page->prefix . self::COMMON_OPTION, (string) $name);
                $this->addedOptions[$name] = true;
            }
        });
        foreach (['post', 'term', 'user'] as $type) {
            add_action("updated_{$type}_meta", function ($row, $id, $key) use ($type): void {
                $this->page->ignore($this->fieldKind($type), "$type $id $key");
            }, 10, 3);
        }
    }

    /** Whether the render has made an option that may be either a setting or a counter. The next render will tell. */
    public function isUndecided(): bool
    {
        return (bool) $this->addedOptions;
    }

    /**
     * @param mixed $value
     * @param mixed $name
     * @return mixed The value, unchanged.
     */
    public function option($value, $name = '')
    {
        $name = (string) $name;
        if (($name[0] ?? '') !== '_' || !$this->transients->takesOption($name)) {
            $this->page->read($this->page->prefix . $this->optionKind, $name);
        }
        return $value;
    }

    /** @param string $key The network's id, a colon and the option's name. */
    public function networkOption(string $key): void
    {
        $name = \explode(':', $key, 2)[1] ?? '';
        if ($name !== 'notoptions' && !$this->transients->takesOption($name)) {
            $this->page->read(self::NETWORK_OPTION, $name);
        }
    }

    public function field(string $type, int $id, string $key): void
    {
        $this->page->read($this->fieldKind($type), "$type $id $key");
    }

    /** The sites of a network share their users. */
    private function fieldKind(string $type): string
    {
        return $type === 'user' ? self::FIELD : $this->page->prefix . self::FIELD;
    }
}
